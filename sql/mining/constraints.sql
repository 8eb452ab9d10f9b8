-- Decide on which side of a rule each item may be, and restrict the search accordingly, under --rhs, --lhs-only
-- and --lhs-contains. Run by mining/constraints.py.

{% macro is_among(keys) %}{{ 'item in (%s)' | format(keys | join(', ')) if keys else 'true' }}{% endmacro %}

-- name: assign_roles
-- One row per item that may be in a rule. A left side needs at least one item that is_required.
-- Every rule has an item of tier 0 and at most one of tier 2, so the search starts only from tier 0 and never
-- extends an itemset that ends in tier 2.
{% set is_follower = 'is_follower' if is_sequential else 'false' %}
select
    roles.*,
    case when {{ 'allows_rhs' if rhs and not is_sequential else 'is_required' }} then 0 when allows_lhs then 1 else 2 end as tier
from (
    select
        item_id,
        source_id,
        item,
        n,
        n_lines,
        {{ is_among(rhs) }} and {{ 'is_follower' if is_sequential else 'attribute is null' }} as allows_rhs,
        {{ is_among(lhs_only and lhs_only + lhs_contains) }} and not {{ is_follower }} as allows_lhs,
        {{ is_among(lhs_contains or lhs_only) }} and not {{ is_follower }} as is_required
    from {{ items }} as items
) as roles
where allows_lhs or allows_rhs

-- name: select_matching_lines
-- The lines of the baskets that contain an item of each of `required_roles`. No other basket contains a rule.
select basket_id, item_id, weight
from {{ lines }} as lines
where true
{% for role in required_roles %}
    and basket_id in (
        select basket_id from {{ lines }} as lines where item_id in (select source_id from {{ roles }} as roles where {{ role }})
    )
{% endfor %}

-- name: count_matching_baskets
select count(*) from (select distinct basket_id from {{ lines }} as lines) as baskets

-- name: select_searched_items
-- One row per item that the search may use, with its counts in the matching baskets.
select roles.item_id, roles.source_id, roles.tier, counts.n, counts.n_lines
from {{ counts }} as counts
join {{ roles }} as roles on roles.source_id = counts.source_id
