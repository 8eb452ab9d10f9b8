-- Compare two versions of a model. Run by mining/diff.py.

-- name: list_versions
-- One row per kept version of a model, newest first.
select * from {{ schema }}.model_versions where model = {{ model }} order by version desc

-- name: compare_rules
-- Match the rules of two versions by their item keys and form. One row per rule of either.
with
{% for prefix, model in models.items() %}
{{ prefix }}_lhs as (
    -- Length prefixes make the concatenation of keys unambiguous.
    select members.itemset_id, string_agg(length(items.item) || ':' || items.item, '' order by items.item_id) as lhs_key
    from {{ model.itemset_items }} as members
    join {{ model['items'] }} as items on items.item_id = members.item_id
    where members.itemset_id in (select lhs_id from {{ model.rules }} as rules)
    group by members.itemset_id
),

{{ prefix }}_rules as (
    select coalesce(lhs_keys.lhs_key, '') as lhs_key, rhs, form, lhs, rule_id, n_both, {{ measure }} as value
    from {{ measured[prefix] }} as rules
    left join {{ prefix }}_lhs as lhs_keys on lhs_keys.itemset_id = rules.lhs_id
),

{% endfor %}
matches as (
    select
        coalesce(new_rules.lhs, old_rules.lhs) as lhs,
        rhs,
        form,
        old_rules.value as old_value,
        new_rules.value as new_value,
        case when old_rules.value = new_rules.value then 0 else new_rules.value - old_rules.value end as difference,
        old_rules.n_both as old_n_both,
        new_rules.n_both as new_n_both,
        old_rules.rule_id as old_rule_id,
        new_rules.rule_id as new_rule_id
    from old_rules
    full join new_rules using (lhs_key, rhs, form)
)

select
    case
        when old_rule_id is null then 'came'
        when new_rule_id is null then 'went'
        when old_value is not distinct from new_value then 'stayed'
        -- The threshold is inclusive, although 0.3 - 0.2 is under 0.1 in floats.
        when abs(difference) < {{ min_change }} * (1 - 1e-9) then 'stayed'
        else 'moved'
    end as change,
    matches.*
from matches

-- name: list_changes
-- One row per rule that came, went or moved: the largest moves first, and otherwise the most frequent rules.
select
    change, lhs, rhs, form,
    old_value as old_{{ measure }}, new_value as new_{{ measure }}, difference,
    old_n_both, new_n_both, old_rule_id, new_rule_id
from {{ changes }} as changes
where change <> 'stayed'
{% if only %}
    and change = {{ only }}
{% endif %}
order by
    case change when 'came' then 1 when 'went' then 2 else 3 end,
    abs(difference) desc nulls last,
    coalesce(new_n_both, old_n_both) desc nulls last,
    rhs, lhs, form, coalesce(new_rule_id, old_rule_id)

-- name: count_changes
-- One row, with the number of rules per kind of change.
select
    count(*) filter (where change = 'came') as came,
    count(*) filter (where change = 'went') as went,
    count(*) filter (where change = 'moved') as moved,
    count(*) filter (where change = 'stayed') as stayed
from {{ changes }} as changes
