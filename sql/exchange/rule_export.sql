-- Select the rules to export, and format them as a table. Run by exchange/rule_export.py.
{% from 'exchange/_macros.sql' import write_plain %}
{% from 'mining/_macros.sql' import rule_order %}

-- name: select_rules
-- The rules to export, with their measures and their precedence in the total order. One row per rule.
select row_number() over (order by {{ rule_order(measure) }}) as precedence, rules.*
from {{ rules }} as rules
{% if where %}
where (
{{ where }}
)
{% endif %}
order by precedence
{% if limit %}
limit {{ limit }}
{% endif %}

-- name: measure_rules
-- Statistics of the selected rules, which decide what a format writes and what it loses. One row.
select
    count(*) filter (where not_left or not_right) as negative_count,
    count(*) filter (where support is null or confidence is null) as unmeasured_count,
    count({{ measure.name | name }}) as ranked_count,
    count(*) filter (where {{ measure.name | name }} < {{ to_double("'infinity'") }}) as finite_count,
    count(*) filter (where lift < {{ to_double("'infinity'") }}) as lift_count,
    count(rule_weight) > 0 as has_weights,
    count(rhs_value) > 0 as has_values,
    count(*) filter (where imported) as stated_count,
    coalesce(min(support) filter (where not (not_left or not_right)), 0) as min_support,
    coalesce(min(confidence) filter (where not (not_left or not_right)), 0) as min_confidence,
    (select count(*) from {{ model.members }} as members) as member_count,
    (select item from {{ model.items }} as items where item_id = {{ target_id }}) as target
from {{ rules }} as rules

-- name: list_attributes
-- One row per attribute that the model's items belong to.
select distinct attribute from {{ model.items }} as items where attribute is not null order by attribute

-- name: format_table
-- The rules as a plain table that import reads back. One row per rule, best first.
with items as (
    select item_id, {{ write_plain('item') }} as item from {{ model.items }} as items
),

sides as (
    select side_items.itemset_id, string_agg(items.item, ';' order by items.item_id) as lhs
    from {{ model.itemset_items }} as side_items
    join items on items.item_id = side_items.item_id
    where side_items.itemset_id in (select lhs_id from {{ rules }} as rules)
    group by side_items.itemset_id
)

select
    sides.lhs,
    items.item as rhs,
    label, form, lhs_size, n_both, n_lhs, n_rhs, n_baskets,
    {{ measures | rejectattr('stored') | map(attribute='name') | join(', ') }},
    redundant
    {% if has_values %}
    , rhs_value
    {% endif %}
    {% if has_weights %}
    , rule_weight
    {% endif %}
    {% if 'rest_weight' in settings %}
    , n_both_target, n_lhs_target, n_rhs_target, n_baskets_target
    {% endif %}
    {% if has_unrounded %}
    -- A sheet rounds numbers and has no infinity, which would reorder rules that have no counts to fall back on.
    , concat_ws(
        ' ',
        {% for measure in measures if measure.stated %}
        case when imported then '{{ measure.name }}=' || {{ text(measure.name) }} end,
        {% endfor %}
        'rule_weight=' || {{ text('rule_weight') }},
        'rhs_value=' || {{ text('rhs_value') }}
    ) as unrounded
    {% endif %}
    {% for setting, value in settings.items() %}
    , {{ value }} as {{ setting }}
    {% endfor %}
from {{ rules }} as rules
left join sides on sides.itemset_id = rules.lhs_id
join items on items.item_id = rules.rhs_id
order by precedence
