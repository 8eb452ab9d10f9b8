-- The contents of the HTML report. The steps up to count_omitted_rules select a bounded subset of a model's rules and
-- are run by report/selection.py. The others summarize a scoring and are run by report/offers.py.
{% from 'mining/_macros.sql' import rule_order %}

{% macro truncate_text(text) %}case when length({{ text }}) > 200 then left({{ text }}, 199) || '…' else {{ text }} end{% endmacro %}

{# An item's display name, over rows of item and label: its label, plus its key if another row has the same label. #}
{% macro format_item_name() %}
case
    when label is null then {{ truncate_text('item') }}
    when count(*) over (partition by label) > 1 then {{ truncate_text('label') }} || ' (' || item || ')'
    else {{ truncate_text('label') }}
end
{%- endmacro %}

-- name: classify_rules
-- One row per rule of the model. `kind` is what the rule tells a reader, which depends on its form and its lift:
-- "a → b" with a lift under 1 and "a → not b" with a lift over 1 are the same finding. Only the kind 'together' is a
-- recommendation. `precedence` is the page's default order. The counts are the population's.
with classified as (
    select
        rules.*,
        case
            when lift < 1 then case when form = 'positive' then 'seldom' else 'weak' end
            when form = 'positive' then 'together'
            when form = 'not right' then 'seldom'
            when form = 'not left' then 'without'
            else 'neither'
        end as kind,
        -- An imported file may state support and lift but no leverage.
        abs(coalesce(leverage, support - support / nullif(lift, 0))) as absolute_leverage
    from {{ rules }} as rules
)

select
    row_number() over (
        order by
            case kind when 'together' then 1 when 'seldom' then 2 when 'without' then 3 when 'weak' then 4 else 5 end,
            case when kind = 'together' then rule_weight end desc nulls last,
            absolute_leverage desc nulls last,
            {{ rule_order(tie_breaker) }}
    ) as precedence,
    kind, kind = 'together' as is_positive,
    rule_id, lhs_id, rhs_id, lhs_size, not_left, not_right,
    a as n_both, a + b as n_lhs, a + c as n_rhs, n,
    case when n_baskets_target is not null then classified.n_both end as sample_count,
    support, confidence, lift, conviction, p_value, absolute_leverage
from classified

-- name: list_rule_items
-- One row per rule and item on either side of it.
select rules.precedence, rules.is_positive, sides.item_id, true as is_left
from {{ rules }} as rules
join {{ model.itemset_items }} as sides on sides.itemset_id = rules.lhs_id

union all

select precedence, is_positive, rhs_id, false from {{ rules }} as rules

-- name: compute_depths
-- One row per rule. Its depth is its best rank in any item's list of rules as left side or as right side, so the
-- rules up to depth k contain every item's best k in both directions. The overall best rules by each measure are
-- interleaved, `rules_per_depth` at each depth, so that sorting the page by a measure shows the model's best.
with ranks as (
    select precedence, row_number() over (partition by is_positive, item_id, is_left order by precedence) as depth
    from {{ rule_items }} as rule_items
    {% for measure in ['confidence', 'lift', 'support', 'absolute_leverage'] %}

    union all

    select
        precedence,
        1 + {{ quotient('row_number() over (order by %s desc, precedence) - 1' | format(measure), rules_per_depth) }}
    from (
        select precedence, {{ measure }}
        from {{ rules }} as rules
        where is_positive and {{ measure }} is not null
        order by {{ measure }} desc, precedence
        limit {{ max_positive_rules }}
    ) as best_rules
    {% endfor %}
)

select precedence, min(depth) as depth from ranks group by precedence

-- name: select_rules
-- One row per rule on the page. Positive and negative rules have separate limits, so neither displaces the other.
-- Rules of the kind 'neither' are numerous and say little, so they only fill what remains of the negative limit.
{% for condition, limit in [('is_positive', max_positive_rules), ('not is_positive', max_negative_rules)] %}
(
    select rules.*
    from {{ rules }} as rules
    join {{ depths }} as depths on depths.precedence = rules.precedence
    where {{ condition }}
    order by kind = 'neither', depths.depth, rules.precedence
    limit {{ limit }}
)
{{ 'union all' if not loop.last else '' }}
{% endfor %}

-- name: get_complete_depth
-- The greatest depth up to which every positive rule is on the page. One row; null if none is omitted.
select min(depths.depth) - 1 as complete_depth
from {{ rules }} as rules
join {{ depths }} as depths on depths.precedence = rules.precedence
where rules.is_positive
    and not exists (select 1 from {{ selected }} as selected where selected.precedence = rules.precedence)

-- name: count_kinds
-- One row per kind of rule in the model.
select kind, count(*) as rule_count from {{ rules }} as rules group by kind order by kind

-- name: list_rules
-- One row per rule on the page, in the default order.
with left_sides as (
    select precedence, {{ sorted_array('item_id') }} as lhs
    from {{ selected_items }} as selected_items
    where is_left
    group by precedence
)

select
    rule_id, lhs, rhs_id as rhs, not_left, not_right, kind, n_both, n_lhs, n_rhs, n, sample_count,
    support, confidence, lift, conviction, p_value
from {{ selected }} as selected
left join left_sides on left_sides.precedence = selected.precedence
order by selected.precedence

-- name: list_items
-- One row per item of a rule on the page, with the sizes of its lists in the whole model. In a sequential rule an
-- item can be on both sides, and counts once.
with memberships as (
    select
        item_id,
        is_positive,
        max(case when is_left then 1 else 0 end) as left_count,
        max(case when is_left then 0 else 1 end) as right_count
    from {{ rule_items }} as rule_items
    where item_id in (select item_id from {{ selected_items }} as selected_items)
    group by item_id, precedence, is_positive
),

rule_counts as (
    select
        item_id,
        count(*) filter (where is_positive and left_count = 1) as left_count,
        count(*) filter (where is_positive and right_count = 1) as right_count,
        count(*) filter (where is_positive) as positive_count,
        count(*) filter (where not is_positive) as negative_count
    from memberships
    group by item_id
),

named_items as (
    select item_id, item, {{ format_item_name() }} as name, attribute, n from {{ model.items }} as items
)

select named_items.*, left_count, right_count, positive_count, negative_count
from named_items
join rule_counts on rule_counts.item_id = named_items.item_id
order by named_items.item_id

-- name: find_highlight
-- The next rule of `kind` to highlight: the strongest of those that overlap least with the rules in `rule_ids`.
-- One row, or none if every remaining rule has only items that are already highlighted.
with highlighted_items as (
    select distinct selected_items.item_id
    from {{ selected }} as selected
    join {{ selected_items }} as selected_items on selected_items.precedence = selected.precedence
    where selected.rule_id in ({{ rule_ids | join(', ') or 'null' }})
),

-- Items that a highlighted item strongly predicts, such as its other colours.
related_items as (
    select distinct selected.rhs_id as item_id
    from {{ selected }} as selected
    join {{ selected_items }} as selected_items on selected_items.precedence = selected.precedence
    join highlighted_items on highlighted_items.item_id = selected_items.item_id
    where selected_items.is_left and selected.is_positive and selected.lhs_size = 1 and selected.lift >= 3
)

select selected.rule_id
from {{ selected }} as selected
join {{ selected_items }} as selected_items on selected_items.precedence = selected.precedence
left join highlighted_items on highlighted_items.item_id = selected_items.item_id
left join related_items on related_items.item_id = selected_items.item_id
where selected.kind = {{ kind }} and selected.lhs_size > 0 and selected.lift is distinct from 1
    -- A shortfall that is within sampling error is not a finding.
    and (selected.is_positive or coalesce(selected.p_value, 0) < 0.05)
group by selected.rule_id, selected.absolute_leverage, selected.precedence
having count(highlighted_items.item_id) < count(*)
order by
    count(highlighted_items.item_id), count(related_items.item_id),
    selected.absolute_leverage desc nulls last, selected.precedence
limit 1

-- name: list_graph_edges
-- One row per edge of the item graph, with the shortest, then strongest, rule between its two items. The nodes are
-- the items of the strongest pairs.
with candidates as (
    select
        least(selected_items.item_id, selected.rhs_id) as source_id,
        greatest(selected_items.item_id, selected.rhs_id) as target_id,
        selected.rule_id,
        row_number() over (
            order by selected.lhs_size, selected.absolute_leverage desc nulls last, selected.precedence, selected_items.item_id
        ) as edge_rank
    from {{ selected }} as selected
    join {{ selected_items }} as selected_items on selected_items.precedence = selected.precedence
    where selected_items.is_left and selected.is_positive and selected.lift is distinct from 1
        and selected_items.item_id <> selected.rhs_id
),

edges as (
    select * from candidates where edge_rank in (select min(edge_rank) from candidates group by source_id, target_id)
),

adjacency as (
    select source_id as item_id, target_id as neighbor_id, edge_rank from edges
    union all
    select target_id, source_id, edge_rank from edges
),

nodes as (
    select item_id from adjacency group by item_id order by min(edge_rank), item_id limit {{ max_nodes }}
),

neighbors as (
    select edge_rank, row_number() over (partition by item_id order by edge_rank) as neighbor_rank
    from adjacency
    where item_id in (select item_id from nodes) and neighbor_id in (select item_id from nodes)
)

select source_id, target_id, rule_id
from edges
where edge_rank in (
    -- Other than a node's best edge, an edge must rank high for both nodes, or weak edges would join all components.
    select edge_rank
    from neighbors
    group by edge_rank
    having min(neighbor_rank) = 1 or max(neighbor_rank) <= {{ max_neighbor_rank }}
)
order by edge_rank

-- name: count_omitted_rules
-- A histogram of the positive rules that are not on the page, for the scatter plot. One row per non-empty cell of a
-- grid of log10(support) and confidence.
select
    cast(floor(log10(greatest(support, 1e-9)) * {{ grid.cells_per_decade }}) as integer) as x,
    cast(least(floor(confidence * {{ grid.cells_per_unit }}), {{ grid.cells_per_unit - 1 }}) as integer) as y,
    count(*) as rule_count
from {{ rules }} as rules
where is_positive and support > 0 and confidence between 0 and 1
    and not exists (select 1 from {{ selected }} as selected where selected.precedence = rules.precedence)
group by 1, 2
order by 1, 2

-- name: count_offers
-- One row per item, source and arm of a scoring. Every customer with offers has exactly one of rank 1.
select
    item,
    source,
    coalesce(arm = 'control', false) as is_control,
    max(label) as label,
    count(*) as offer_count,
    count(*) filter (where rank = 1) as first_offer_count
from {{ schema }}.scores
where scoring = {{ scoring }}
group by 1, 2, 3

-- name: sum_offers
-- The totals of a scoring. One row. The control arm's offers are not sent, so only its customers are counted.
select
    {% for name, count_column, condition in [
        ('control_count', 'first_offer_count', 'is_control'),
        ('recipient_count', 'first_offer_count', 'not is_control'),
        ('offer_count', 'offer_count', 'not is_control'),
    ] %}
    cast(coalesce(sum({{ count_column }}) filter (where {{ condition }}), 0) as bigint) as {{ name }},
    {% endfor %}
    count(distinct item) filter (where not is_control) as item_count
from {{ offer_counts }} as offer_counts

-- name: sum_offer_sources
-- One row per source of the offers that are sent.
select source, cast(sum(offer_count) as bigint) as offer_count
from {{ offer_counts }} as offer_counts
where not is_control
group by source

-- name: list_most_offered
-- One row per item among the `limit` that are sent most often.
with item_counts as (
    select
        item,
        max(label) as label,
        cast(sum(offer_count) as bigint) as offer_count,
        cast(sum(first_offer_count) as bigint) as first_offer_count
    from {{ offer_counts }} as offer_counts
    where not is_control
    group by item
)

select item, {{ format_item_name() }} as name, offer_count, first_offer_count
from item_counts
order by offer_count desc, item
limit {{ limit }}
