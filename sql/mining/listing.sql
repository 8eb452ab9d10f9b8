-- List a model's rules and itemsets, and one rule's contingency table. Run by mining/listing.py.
{% from 'mining/_macros.sql' import rule_order %}

{# The ids of the model's itemsets that contain one of these items. #}
{% macro select_containing_itemsets(keys) %}
(
    select itemset_id
    from {{ model.itemset_items }} as members
    where item_id in (select item_id from {{ model.items }} as items where item in ({{ keys | join(', ') }}))
)
{%- endmacro %}

-- name: describe_rules
-- One row: whether the model has negated rules, and rules that could be redundant but have a null flag.
select bool_or(not_left or not_right) as has_negated, bool_or(redundant is null and not not_left) as has_unflagged
from {{ model.rules }} as rules

-- name: find_redundant_rules
-- Mining does not flag imported and "not right" rules. One row per such rule for which a rule of the same form with
-- a subset of its left side is at least as confident.
with lhs as (
    select itemset_id, min(item_id) as first_item_id, array_agg(item_id) as item_ids
    from {{ model.itemset_items }} as members
    group by itemset_id
),

unflagged as (
    select rule_id, rhs_id, not_right, lhs_size, confidence, first_item_id, item_ids
    from {{ rules }} as rules
    join lhs on lhs.itemset_id = rules.lhs_id
    where redundant is null and not not_left
)

select distinct longer.rule_id
from (select unflagged.*, {{ unnest_array('item_ids') }} as item_id from unflagged) as longer
join unflagged as shorter
    on shorter.first_item_id = longer.item_id and shorter.rhs_id = longer.rhs_id and shorter.not_right = longer.not_right
where shorter.lhs_size < longer.lhs_size and shorter.confidence >= longer.confidence
    and shorter.item_ids <@ longer.item_ids

-- name: list_rules
-- One row per rule that passes the filters. A two-sided measure puts the rules with a lift above 1 first.
{% set columns %}
    model, rule_id, lhs, rhs, form, lhs_size, n_both, n_lhs, n_rhs, n_baskets,
    {{ measures | rejectattr('stored') | map(attribute='name') | join(', ') }},
    redundant, label, lhs_label, {{ measures | selectattr('stored') | map(attribute='name') | join(', ') }}
{%- endset %}
{% set order %}{{ 'lift > 1 is not true, ' if measure.two_sided }}{{ rule_order(measure) }}{% endset %}
with filtered as (
    select *
    -- The projection hides the formulas' terms from --where, in which n would be mistaken for the rule's count.
    from (select {{ columns }}, lhs_id, rhs_id, not_left, not_right from {{ rules }} as rules) as rules
    where true
    {% if rhs %}
        and rhs in ({{ rhs | join(', ') }})
    {% endif %}
    {% if lhs_contains %}
        and lhs_id in {{ select_containing_itemsets(lhs_contains) }}
    {% endif %}
    {% if form %}
        and form = {{ form }}
    {% endif %}
    {% if non_redundant %}
        and redundant is not true
    {% endif %}
    {% if redundant_rules %}
        and not exists (select 1 from {{ redundant_rules }} as redundant_rules where redundant_rules.rule_id = rules.rule_id)
    {% endif %}
    {% if where %}
        and (
{{ where }}
        )
    {% endif %}
)

select
{{ columns }}
{% if unique_pairs %}
from (
    select filtered.*, row_number() over (partition by lhs_size, least(lhs, rhs), greatest(lhs, rhs), form order by {{ order }}) as direction_rank
    from filtered
) as ranked
where lhs_size <> 1 or direction_rank = 1
{% else %}
from filtered
{% endif %}
order by {{ order }}

-- name: list_itemsets
-- One row per itemset that passes the filters, in descending order of the column `sort`.
select model, itemset_id, items, size, n, support, closed, maximal, generator, lift, labels
from {{ itemsets }} as itemsets
where true
{% for flag in flags %}
    and {{ flag }}
{% endfor %}
{% if contains %}
    and itemset_id in {{ select_containing_itemsets(contains) }}
{% endif %}
{% if where %}
    and (
{{ where }}
    )
{% endif %}
order by {{ sort }} desc nulls last, support desc nulls last, itemset_id

-- name: find_rule
-- rules --rule. The row of measure_rules with a given id, if there is one.
select * from {{ rules }} as rules where rule_id = {{ rule_id }}

-- name: select_contingency_table
-- That row again as constants, with its cells named as in measures.toml.
select
    cast({{ rule.rule_id }} as bigint) as rule_id,
    {% for name in ['lhs', 'rhs', 'form'] %}
    {{ text(rule[name]) }} as {{ name }},
    {% endfor %}
    {% for cell in ['a', 'b', 'c', 'd', 'n', 'sa', 'sb', 'sc', 'sd'] %}
    {{ to_double(rule[cell]) }} as {{ cell }}{{ ',' if not loop.last }}
    {% endfor %}

-- name: list_cells
-- One row per cell, with its expected count under independence.
select
    rule_id, lhs, rhs, form, left_true, right_true,
    case when left_true and right_true then a when left_true then b when right_true then c else d end as observed,
    case when left_true then a + b else c + d end * case when right_true then a + c else b + d end / nullif(n, 0) as expected
from {{ contingency_table }} as contingency_table
cross join (values (true, true), (true, false), (false, true), (false, false)) as cells (left_true, right_true)
order by left_true desc, right_true desc
