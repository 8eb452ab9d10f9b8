-- Convert a draft to the rows of the stored tables, with their final ids, and compute the measures of rules and itemsets.
-- Run by mining/models.py. The views of views/models.sql include the measure_ steps.
{% from 'mining/_macros.sql' import count_observed, count_with_target, population, tail_term %}

{# A draft's column, or `default` where the draft lacks it. #}
{% macro copy_optional(name, default, columns) %}{{ name if name in columns | map(attribute='raw') else default ~ ' as ' ~ name }}{% endmacro %}

-- name: count_labels
-- The number of items with a label.
select count(label) from {{ items }} as items

-- name: count_members
select count(*) from {{ draft.itemset_items }} as members

-- name: collect_items
-- One row per itemset of one partition, with its item ids as an array and its display text.
select
    members.itemset_id,
    {{ sorted_array('members.item_id') }} as item_ids,
    array_to_string({{ sorted_array('items.item') }}, ', ') as items,
    {% if has_labels %}
    case when count(items.label) > 0 then string_agg(coalesce(items.label, items.item), ', ' order by members.item_id) end as labels
    {% else %}
    {{ text('null') }} as labels
    {% endif %}
    {{ ', (min(array[coalesce(items.n, 0), members.item_id]))[2] as rarest_id' if engine.indexes_bulk_tables }}
from {{ draft.itemset_items }} as members
join {{ draft.items }} as items on items.item_id = members.item_id
{% if partition_count > 1 %}
where abs(members.itemset_id) % {{ partition_count }} = {{ partition_index }}
{% endif %}
group by members.itemset_id

-- name: number_itemsets
-- One row per itemset, with its final id. Ids follow size, then the byte order of item keys.
select
    itemsets.itemset_id as draft_id,
    {{ first_id - 1 }} + row_number() over (order by coalesce({{ array_size('item_ids') }}, 0), item_ids) as itemset_id,
    cast(coalesce({{ array_size('item_ids') }}, 0) as integer) as size,
    coalesce(items, '') as items,
    labels,
    itemsets.n,
    itemsets.closed,
    itemsets.maximal,
    itemsets.generator,
    {% if engine.indexes_bulk_tables %}
    cast(coalesce(rarest_id, 0) as integer) as rarest_id,
    coalesce(item_ids, array[]::integer[]) as item_ids
    {% else %}
    cast(null as integer) as rarest_id,
    cast(null as integer[]) as item_ids
    {% endif %}
from {{ draft.itemsets }} as itemsets
left join {{ item_lists }} as item_lists on item_lists.itemset_id = itemsets.itemset_id

-- name: finish_rules
-- One row of stored_rules per rule. Ids follow the total order by confidence, so every engine gives the same ones.
select
    {{ version_id }} as version_id,
    {{ first_id - 1 }} + row_number() over (
        order by confidence desc nulls last, {{ count_observed('n_both', strata) }} desc nulls last,
            numbered_itemsets.size, rhs_id, numbered_itemsets.itemset_id, not_left, not_right
    ) as rule_id,
    numbered_itemsets.itemset_id as lhs_id,
    rhs_id,
    numbered_itemsets.size as lhs_size,
    not_left,
    not_right,
    redundant,
    {{ copy_optional('rule_weight', to_double('null'), columns.rules) }},
    {% for count in ['n_both', 'n_lhs', 'n_rhs'] %}
    {{ count_observed(count, strata) }} as {{ count }},
    {% endfor %}
    {% for count in ['n_both', 'n_lhs', 'n_rhs'] %}
    {{ count_with_target(count, strata) }} as {{ count }}_target{{ ',' if not loop.last }}
    {% endfor %}
from {{ draft.rules }} as rules
join {{ numbered_itemsets }} as numbered_itemsets on numbered_itemsets.draft_id = rules.lhs_id

-- name: select_version
-- The columns of stored_versions that measures need, for a model that may not be stored yet.
select
    {{ version.version_id }} as version_id,
    {{ text(version.model) }} as model,
    cast({{ version.version }} as integer) as version,
    cast({{ version.n_baskets }} as bigint) as n_baskets,
    cast({{ version.target_id }} as integer) as target_id,
    cast({{ version.n_baskets_target }} as bigint) as n_baskets_target,
    {{ to_double(version.rest_weight) }} as rest_weight

-- name: finish_items
-- One row of stored_items per item.
select
    {{ version_id }} as version_id,
    item_id,
    item,
    label,
    level,
    {{ count_observed('n', strata) }} as n,
    {{ count_with_target('n', strata) }} as n_target,
    {{ copy_optional('attribute', text('null'), columns['items']) }},
    {{ copy_optional('base_weight', to_double('null'), columns['items']) }},
    {{ copy_optional('repeat_logit', to_double('null'), columns['items']) }},
    value
from {{ draft.items }} as items

-- name: finish_members
-- One row of stored_members per group and member.
select {{ version_id }} as version_id, item_id, member from {{ draft.members }} as members

-- name: finish_itemsets
-- One row of stored_itemsets per itemset.
select
    {{ version_id }} as version_id,
    itemset_id,
    size,
    items,
    labels,
    {{ count_observed('n', strata) }} as n,
    {{ count_with_target('n', strata) }} as n_target,
    closed,
    maximal,
    generator,
    rarest_id,
    item_ids
from {{ numbered_itemsets }} as numbered_itemsets

-- name: finish_itemset_items
-- One row of stored_itemset_items per itemset and item.
select {{ version_id }} as version_id, numbered_itemsets.itemset_id, members.item_id
from {{ draft.itemset_items }} as members
join {{ numbered_itemsets }} as numbered_itemsets on numbered_itemsets.draft_id = members.itemset_id

-- name: finish_stated_measures
-- One row of stated_measures per imported rule.
select
    rules.version_id,
    rules.rule_id
    {% for measure in measures if measure.stated %}
    , stated.{{ measure.name }}
    {% endfor %}
from {{ draft.stated }} as stated
join {{ numbered_itemsets }} as numbered_itemsets on numbered_itemsets.draft_id = stated.lhs_id
join {{ rules }} as rules on rules.lhs_id = numbered_itemsets.itemset_id and rules.rhs_id = stated.rhs_id
    and rules.not_left = stated.not_left and rules.not_right = stated.not_right

-- name: measure_rules
-- One row per rule, with its item keys, its labels and every measure of measures.toml.
with margins as (
    select
        rules.*,
        versions.model,
        versions.version,
        versions.n_baskets,
        versions.n_baskets_target,
        {{ population('n_both') }} as a,
        {{ population('n_lhs') }} as lhs_total,
        {{ population('n_rhs') }} as rhs_total,
        {{ population('n_baskets') }} as n,
        -- Sampling on the target leaves a test unbiased only when the target is the right side.
        case when versions.target_id is null or versions.target_id = rules.rhs_id then {{ to_double('n_both') }} end as sa,
        coalesce(case when not_right then 1 / rest_weight else rest_weight end, 1) as odds_shift
    from {{ model.rules }} as rules
    join {{ model.version }} as versions on versions.version_id = rules.version_id
),

cells as (
    select
        margins.*,
        lhs_total - a as b,
        rhs_total - a as c,
        abs(n - lhs_total - rhs_total + a) as d,
        n_lhs - sa as sb,
        n_rhs - sa as sc,
        n_baskets - n_lhs - n_rhs + sa as sd,
        {{ to_double("'infinity'") }} as infinite
    from margins
),

measured as (
    select
        cells.*,
        {% for measure in measures if not measure.derived and not measure.stored %}
        {% if measure.stated %}
        coalesce({{ measure.sql }}, stated.{{ measure.name }}) as {{ measure.name }},
        {% else %}
        {{ measure.sql | indent(8) }} as {{ measure.name }},
        {% endif %}
        {% endfor %}
        stated.rule_id is not null as imported
    from cells
    left join {{ model.stated }} as stated on stated.rule_id = cells.rule_id
),

terms as (
    select
        measured.*,
        lhs_itemsets.items as lhs,
        lhs_itemsets.labels as lhs_label,
        items.item as rhs,
        items.label,
        items.value as rhs_value,
        {{ tail_term() }} as t,
        -- The Wilson bound, rearranged to be exactly 0 at a count of 0. z is 1.959963984540054, and z² is 3.84….
        sa * sa / nullif((sa + sb) * (
            sa + 3.841458820694124e0 / 2 + 1.959963984540054e0 * sqrt(sa * sb / nullif(sa + sb, 0) + 3.841458820694124e0 / 4)
        ), 0) as wilson
    from measured
    left join {{ model.itemsets }} as lhs_itemsets on lhs_itemsets.version_id = measured.version_id and lhs_itemsets.itemset_id = measured.lhs_id
    join {{ model['items'] }} as items on items.version_id = measured.version_id and items.item_id = measured.rhs_id
)

select
    terms.*,
    {% for measure in measures if measure.derived %}
    {{ measure.sql | indent(4) }} as {{ measure.name }},
    {% endfor %}
    case
        when not_left and not_right then 'not both'
        when not_left then 'not left'
        when not_right then 'not right'
        else 'positive'
    end as form
from terms

-- name: measure_itemsets
-- One row per itemset. Its lift is its support divided by the product of its items' supports.
with supports as (
    select itemsets.*, versions.model, {{ population('n') }} / nullif({{ population('n_baskets') }}, 0) as support
    from {{ model.itemsets }} as itemsets
    join {{ model.version }} as versions on versions.version_id = itemsets.version_id
),

item_supports as (
    select items.version_id, item_id, ln(nullif({{ population('n') }}, 0) / nullif({{ population('n_baskets') }}, 0)) as ln_support
    from {{ model['items'] }} as items
    join {{ model.version }} as versions on versions.version_id = items.version_id
),

products as (
    select members.version_id, itemset_id, case when count(ln_support) = count(*) then sum(ln_support) end as ln_product
    from {{ model.itemset_items }} as members
    join item_supports on item_supports.version_id = members.version_id and item_supports.item_id = members.item_id
    group by members.version_id, itemset_id
)

select
    supports.*,
    -- Nine decimals hide the error of summing logarithms. An overflow of exp would be an error on PostgreSQL.
    case
        when ln_product < -600 and support > 0 then {{ to_double("'infinity'") }}
        when ln_product >= -600 then floor(support * exp(-ln_product) * 1e9 + 0.5) / 1e9
    end as lift
from supports
left join products on products.version_id = supports.version_id and products.itemset_id = supports.itemset_id
