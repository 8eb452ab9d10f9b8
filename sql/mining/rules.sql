-- Derive rules from the lattice's edges: positive rules, one rule per itemset (--select), negated rules (--negative),
-- and the redundant flag. Run by mining/rules.py.
{% from 'mining/_macros.sql' import count_observed, formula, in_population, observed_cells, rule_columns %}

{% macro confidence(n_both, n_lhs) %}{{ in_population(n_both, baskets.strata) }} / {{ in_population(n_lhs, baskets.strata) }}{% endmacro %}

{% macro lift() %}
{{ in_population('n_both', baskets.strata) }} * {{ in_population(total_weight, baskets.strata) }}
    / nullif({{ in_population('n_lhs', baskets.strata) }} * {{ in_population('n_rhs', baskets.strata) }}, 0)
{%- endmacro %}

{# A rounded quotient reaches the rounded threshold whenever the exact one does, so floats are safe here. #}
{% macro meets_thresholds() %}
n_both >= {{ min_weight }} and confidence >= {{ min_confidence }}{{ ' and %s >= %s' | format(lift(), min_lift) if min_lift }}
{%- endmacro %}

{% macro observed(weight) %}{{ to_double(count_observed(weight, baskets.strata)) }}{% endmacro %}

-- name: list_positive_rules
-- One row per rule candidate.
select
    candidates.itemset_id,
    candidates.size,
    candidates.subset_id as lhs_id,
    candidates.item_id as rhs_id,
    false as not_left,
    false as not_right,
    candidates.support_count as n_both,
    candidates.subset_count as n_lhs,
    items.n as n_rhs,
    {{ confidence('candidates.support_count', 'candidates.subset_count') }} as confidence
from {{ lattice.rule_candidates }} as candidates
join {{ baskets.items }} as items on items.item_id = candidates.item_id

-- name: filter_rules
-- One row per rule that reaches the minimum support, confidence and lift.
select {{ rule_columns() }} from {{ rules }} as rules where {{ meets_thresholds() }}

-- name: select_strongest_splits
-- --select. One row per itemset: its rule with the highest chi-square. Ties go to the lower right side.
select {{ rule_columns() }}
from (
    select cells.*, row_number() over (partition by itemset_id order by {{ formula('chi_square') }} desc nulls last, rhs_id) as split_rank
    from (select rules.*, {{ observed_cells(baskets) }} from {{ rules }} as rules) as cells
) as ranked
where split_rank = 1

-- name: list_forms
-- One row per positive rule and form, with the counts of the form as stated.
select forms.*, {{ confidence('n_both', 'nullif(n_lhs, 0)') }} as confidence
from (
    select
        itemset_id,
        size,
        lhs_id,
        rhs_id,
        signs.not_left,
        signs.not_right,
        case
            when signs.not_left and signs.not_right then {{ total_weight }} - n_lhs - n_rhs + n_both
            when signs.not_left then n_rhs - n_both
            when signs.not_right then n_lhs - n_both
            else n_both
        end as n_both,
        case when signs.not_left then {{ total_weight }} - n_lhs else n_lhs end as n_lhs,
        case when signs.not_right then {{ total_weight }} - n_rhs else n_rhs end as n_rhs
    from {{ rules }} as rules
    cross join (values (false, false), (false, true), (true, false), (true, true)) as signs (not_left, not_right)
) as forms

-- name: select_best_forms
-- One row per itemset: the form with the highest lift.
select {{ rule_columns() }}
from (
    select
        forms.*,
        row_number() over (
            partition by itemset_id order by {{ lift() }} desc nulls last, {{ observed('n_both') }} desc, not_left, not_right
        ) as form_rank
    from {{ forms }} as forms
) as ranked
where form_rank = 1

-- name: list_rare_pairs
-- --negative. The infrequent pairs of frequent items whose expected count under independence reaches min_expected.
-- One row per left and right side; both directions of a pair have the same pair_id.
{% set min_product = min_expected * baskets.totals.basket_count %}
with single_items as (
    select edges.itemset_id, roles.*, {{ observed('roles.n') }} as observed_count
    from {{ lattice.subset_edges }} as edges
    join {{ roles }} as roles on roles.item_id = edges.item_id
    where edges.size = 1 and {{ max_len }} > 1
),

-- The more frequent item of such a pair reaches the square root of the bound, which few items do.
undirected as (
    select single_items.item_id, common.item_id as other_id
    from single_items
    join single_items as common on common.observed_count * single_items.observed_count >= {{ min_product }}
        and (common.observed_count, common.item_id) > (single_items.observed_count, single_items.item_id)
    where common.observed_count * common.observed_count >= {{ min_product }}
),

directed as (
    select item_id as lhs_item_id, other_id as rhs_id from undirected
    union all
    select other_id, item_id from undirected
)

select
    {{ combine_ids('least(lhs_item_id, rhs_id)', 'greatest(lhs_item_id, rhs_id)') }} as pair_id,
    lhs.itemset_id as lhs_id,
    lhs_item_id,
    rhs_id,
    lhs.n as n_lhs,
    rhs.n as n_rhs
from directed
join single_items as lhs on lhs.item_id = lhs_item_id and lhs.is_required
join single_items as rhs on rhs.item_id = rhs_id and rhs.allows_rhs
where not exists (
    select 1 from {{ lattice.rule_candidates }} as candidates
    where candidates.size = 2 and candidates.subset_id = lhs.itemset_id and candidates.item_id = rhs_id
)
{% if related_items %}
and not exists (
    select 1 from {{ related_items }} as related where related.item_id = lhs.source_id and related.other_id = rhs.source_id
)
{% endif %}

-- name: list_pair_members
-- The input of support_counting.sql. One row per pair and item.
select pair_id as itemset_id, lhs_item_id as item_id from {{ pairs }} as pairs
union
select pair_id, rhs_id from {{ pairs }} as pairs

-- name: list_rare_rules
-- One row per direction of a rare pair, as a positive rule that belongs to no itemset.
select
    cast(null as bigint) as itemset_id,
    2 as size,
    lhs_id,
    rhs_id,
    false as not_left,
    false as not_right,
    counts.n as n_both,
    n_lhs,
    n_rhs,
    {{ confidence('counts.n', 'n_lhs') }} as confidence
from {{ pairs }} as pairs
join {{ counts }} as counts on counts.itemset_id = pairs.pair_id

-- name: select_testable_rules
-- The positive rules whose expected count under independence reaches min_expected. list_forms then negates them.
select *
from {{ rules }} as rules
where {{ observed('n_lhs') }} * {{ observed('n_rhs') }} >= {{ min_expected * baskets.totals.basket_count }}

-- name: filter_negated_rules
-- One row per negated form that reaches the thresholds.
select {{ rule_columns() }} from {{ forms }} as forms where (not_left or not_right) and {{ meets_thresholds() }}

-- name: propagate_confidence
-- One row per itemset of one size and right side, with the highest confidence among the positive rules of its proper
-- subsets. The maximum passes through subsets that have no such rule.
select edges.itemset_id, subsets.rhs_id, max(subsets.confidence) as confidence
from {{ lattice.subset_edges }} as edges
join (
    select itemset_id, rhs_id, max(confidence) as confidence
    from (
        select itemset_id, rhs_id, confidence
        from {{ rules }} as rules
        where size = {{ size - 1 }} and not not_left and not not_right
        {% if previous_level %}
        union all
        select itemset_id, rhs_id, confidence from {{ previous_level }} as previous_level
        {% endif %}
    ) as confidences
    group by itemset_id, rhs_id
) as subsets on subsets.itemset_id = edges.subset_id
where edges.size = {{ size }}
group by edges.itemset_id, subsets.rhs_id

-- name: flag_redundant_rules
-- One row per rule. A positive rule is redundant if a rule with a subset of its left side is at least as confident.
select *
from (
    select
        rules.*,
        case
            when not not_left and not not_right
            then {{ 'coalesce(subsets.confidence >= rules.confidence, false)' if subset_confidences else 'false' }}
        end as redundant
    from {{ rules }} as rules
    {% if subset_confidences %}
    left join {{ subset_confidences }} as subsets on subsets.itemset_id = rules.itemset_id and subsets.rhs_id = rules.rhs_id
    {% endif %}
) as flagged
{% if non_redundant %}
where redundant is not true
{% endif %}
