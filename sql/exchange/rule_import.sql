-- Number parsed rules as a model's draft, and recount them in a dataset if asked. Run by exchange/rule_import.py.
{% from 'exchange/_macros.sql' import weight %}
{% from 'mining/_macros.sql' import in_population %}

-- name: number_sides
-- One row per distinct left side, with its count if a rule gives it.
select row_number() over () as itemset_id, lhs, max({{ weight('n_lhs', strata) }}) filter (where not not_left) as n
from {{ rules }}
group by lhs

-- name: list_items
-- Every item of the rules, and every other that the file or the dataset knows. One row per item, in byte order.
with mentions as (
    select rhs as item, label, rhs_value as value from {{ rules }}
    union all by name
    select unnest(lhs) as item from {{ sides }}
    union all by name
    select {{ text(target) }} as item
),

named as (
    select
        item,
        min(label) as label,
        min(value) as value,
        list_filter(cast([{{ attribute_names | join(', ') }}] as text[]), lambda name: starts_with(item, name || '='))[1] as attribute
    from mentions
    where item is not null
    group by item
)

{% if known_items %}
select
    {{ assign_ids('item') }} as item_id,
    item,
    coalesce(known.label, named.label) as label,
    coalesce(known.attribute, named.attribute) as attribute,
    coalesce(known.level, 0) as level,
    {% if is_recount %}
    known.item_id as dataset_item_id,
    coalesce(known.n, 0) as n,
    {{ to_double('null') }} as base_weight,
    {{ to_double('null') }} as repeat_logit,
    {% else %}
    {{ weight('known.n', strata) }} as n,
    known.base_weight,
    known.repeat_logit,
    {% endif %}
    coalesce(known.value, named.value) as value
from named
full join {{ known_items }} as known using (item)
{% else %}
select
    {{ assign_ids('item') }} as item_id, item, label, attribute, 0 as level, cast(null as bigint) as n, value,
    {{ to_double('null') }} as base_weight, {{ to_double('null') }} as repeat_logit
from named
{% endif %}

-- name: number_members
-- One row per group and member.
select distinct items.item_id, members.member
from {{ members }} as members
join {{ items }} as items on items.item = members.item
where members.member is not null

-- name: select_itemsets
-- One row per itemset of a draft. A file does not say which are closed.
select itemset_id, n, cast(null as boolean) as closed, cast(null as boolean) as maximal, cast(null as boolean) as generator
from {{ sides }} as sides

-- name: list_itemset_items
-- One row per left side and item.
select side_items.itemset_id, items.item_id
from (select itemset_id, unnest(lhs) as item from {{ sides }}) as side_items
join {{ items }} as items on items.item = side_items.item

-- name: number_rules
-- One row per rule, with ids for names. It serves as a draft's rules and as its stated measures.
select
    sides.itemset_id as lhs_id,
    items.item_id as rhs_id,
    not_left,
    not_right,
    redundant,
    rule_weight,
    {% for count in ['n_both', 'n_lhs', 'n_rhs'] %}
    {{ weight(count, strata) }} as {{ count }},
    {% endfor %}
    {% for measure in measures if measure.stated %}
    {{ measure.name }},
    {% endfor %}
from {{ rules }} as rules
join {{ sides }} as sides on sides.lhs = rules.lhs
join {{ items }} as items on items.item = rules.rhs

-- name: list_rule_keys
-- One row per rule, numbered.
select row_number() over () as rule_number, lhs_id, rhs_id, not_left, not_right from {{ rules }} as rules

-- name: list_itemsets_to_count
-- The itemsets to count, in the dataset's item ids: each left side, and under a negative id each whole rule.
-- One row per itemset and item.
with side_items as (
    select itemset_id, item_id from {{ itemset_items }} as side_items
    union all
    select -rules.rule_number, side_items.item_id from {{ rules }} as rules join {{ itemset_items }} as side_items on side_items.itemset_id = rules.lhs_id
    union all
    select -rule_number, rhs_id from {{ rules }} as rules
)

select side_items.itemset_id, items.dataset_item_id as item_id
from side_items
join {{ items }} as items on items.item_id = side_items.item_id

-- name: recount_sides
-- One row per left side, with its count in the dataset. Every basket holds the empty one.
select sides.itemset_id, coalesce(counts.n, {{ total }}) as n
from {{ sides }} as sides
left join {{ counts }} as counts on counts.itemset_id = sides.itemset_id

-- name: recount_rules
-- One row per rule of a draft, with the dataset's counts for its form.
with counted as (
    select
        lhs_id,
        rhs_id,
        not_left,
        not_right,
        case
            when not_left and not_right then {{ total }} - sides.n - items.n + rule_counts.n
            when not_left then items.n - rule_counts.n
            when not_right then sides.n - rule_counts.n
            else rule_counts.n
        end as n_both,
        case when not_left then {{ total }} - sides.n else sides.n end as n_lhs,
        case when not_right then {{ total }} - items.n else items.n end as n_rhs
    from {{ rules }} as rules
    join {{ counts }} as rule_counts on rule_counts.itemset_id = -rules.rule_number
    join {{ sides }} as sides on sides.itemset_id = rules.lhs_id
    join {{ items }} as items on items.item_id = rules.rhs_id
)

select
    counted.*,
    cast(null as boolean) as redundant,
    {{ in_population('n_both', strata) }} / nullif({{ in_population('n_lhs', strata) }}, 0) as confidence
from counted

-- name: measure_overlap
-- How many of the rules' items the dataset lacks, and how many left sides it never holds. One row.
select
    count(*) as item_count,
    count(*) - count(dataset_item_id) as unknown_count,
    min(case when dataset_item_id is null then {{ normalize_key('item') }} end) as example,
    (select count(*) from {{ rules }} as rules where n_lhs = 0) as unmatched_count
from {{ items }} as items
where item_id in (select item_id from {{ itemset_items }} as side_items union select rhs_id from {{ rules }} as rules)

-- name: select_items
-- One row per item of a draft. A copied column has the server's collation, until normalize_key sets byte order.
select item_id, {{ normalize_key('item') }} as item, label, attribute, level, n, value, base_weight, repeat_logit
from {{ items }} as items

-- name: select_stated
-- The rules whose counts cannot give every measure. One row per rule.
select * from {{ rules }} as rules where n_both + n_lhs + n_rhs + cast({{ basket_count }} as bigint) is null

-- name: count_unranked
-- The number of rules that have no value for the model's ranking measure.
select count(*) - count({{ measure.name | name }}) from {{ rules }} as rules
