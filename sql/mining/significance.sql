-- Test rules for positive dependence between their sides, and correct for multiple tests.
--
-- The baskets of one customer are not independent. If there are repeat buyers, the rules that pass are therefore tested
-- again, with their four counts divided by their design effect: the variance of the test statistic with customers
-- as clusters, over its variance with independent baskets. Run by mining/significance.py.
{% from 'mining/_macros.sql' import formula, match_blocks, observed_cells, rule_columns, tail_term %}

{# ln(x!), by Stirling's series at x + 6, where its error is under 1e-9. PostgreSQL 15 has no lgamma. #}
{% macro ln_factorial(x) %}
{% set z = '(%s + 6)' | format(x) %}
(({{ z }} + 0.5e0) * ln({{ z }}) - {{ z }} + 0.9189385332046728e0 + (1 / {{ z }} - (1 - (2 - 1.5e0 / ({{ z }} * {{ z }})) / (7 * {{ z }} * {{ z }})) / (30 * {{ z }} * {{ z }} * {{ z }})) / 12
    - ln({% for step in range(1, 7) %}({{ x }} + {{ step }}){{ ' * ' if not loop.last }}{% endfor %}))
{%- endmacro %}

-- name: find_non_target_rhs
-- An allowed right side other than a sample's target, if there is one.
select item from {{ roles }} as roles where allows_rhs and item <> {{ target }} limit 1

-- name: count_roles
-- One row per combination of roles, with the number of frequent items that have it.
select allows_rhs, allows_lhs, is_required, count(*) as item_count
from {{ roles }} as roles
where n >= {{ min_weight }}
group by allows_rhs, allows_lhs, is_required

-- name: list_contingency_tables
-- One row per rule, with its four observed counts.
select {{ rule_columns() }}, {{ observed_cells(baskets) }} from {{ rules }} as rules

-- name: run_chi_square_tests
-- One row per rule whose sides, as stated, are positively associated. p is null if an expected count is under min_expected.
with statistics as (
    select tables.*, {{ formula('chi_square') | indent(8) }} as chi_square
    from {{ tables }} as tables
    where sa * sd > sb * sc
),

terms as (
    select statistics.*, {{ tail_term() }} as t from statistics
)

select
    terms.*,
    case
        when least(sa + sb, sc + sd) * least(sa + sc, sb + sd) >= {{ min_expected }} * (sa + sb + sc + sd)
        then {{ formula('p_value') | indent(8) }}
    end as p
from terms

-- name: select_sparse_tables
-- One row per distinct table that needs the exact test.
select distinct sa, sb, sc, sd from {{ tests }} as tests where p is null

-- name: run_exact_tests
-- Fisher's exact test, one-sided in the direction of the table's association. One row per table.
with oriented as (
    -- Swapping the columns turns a lower tail into an upper one.
    select
        sa, sb, sc, sd,
        case when sa * sd < sb * sc then sb else sa end as a,
        case when sa * sd < sb * sc then sa else sb end as b,
        case when sa * sd < sb * sc then sd else sc end as c,
        case when sa * sd < sb * sc then sc else sd end as d
    from {{ tables }} as tables
),

first_terms as (
    select
        oriented.*,
        {% for margin in ['a + b', 'c + d', 'a + c', 'b + d'] %}
        + {{ ln_factorial(margin) | indent(8) }}
        {% endfor %}
        {% for cell in ['a', 'b', 'c', 'd', 'a + b + c + d'] %}
        - {{ ln_factorial(cell) | indent(8) }}
        {% endfor %}
        as ln_first_term,
        -- The terms decrease faster than a geometric series, and are negligible past ten standard deviations.
        cast(case when b * c = 0 then 0 else least(
            b, c,
            ceil(30 / ln((a + 1) * (d + 1) / (b * c))),
            ceil(30 + 10 * sqrt(least(a + b, c + d) * least(a + c, b + d) / (a + b + c + d)))
        ) end as integer) as step_count
    from oriented
),

terms as (
    -- Each step moves one basket into a and one into d.
    select
        sa, sb, sc, sd, ln_first_term,
        sum(case when step = 0 then 0 else ln((b - step + 1) * (c - step + 1) / ((a + step) * (d + step))) end)
            over (partition by sa, sb, sc, sd order by step) as ln_ratio
    from first_terms
    cross join lateral generate_series(0, step_count) as steps (step)
)

-- The bounds prevent exp from underflowing, which is an error on PostgreSQL.
select
    sa, sb, sc, sd,
    case
        when max(ln_first_term) < -700 then 0
        else least(1, exp(max(ln_first_term)) * sum(exp(greatest(ln_ratio, -700))))
    end as p
from terms
group by sa, sb, sc, sd

-- name: select_significant_rules
-- One row per significant rule. Each of the test_count possible rules that was not tested has a p-value of 1.
with p_values as (
    select {{ rule_columns() }}, coalesce(tests.p, exact_tests.p) as p
    from {{ tests }} as tests
    left join {{ exact_tests }} as exact_tests
        on exact_tests.sa = tests.sa and exact_tests.sb = tests.sb and exact_tests.sc = tests.sc and exact_tests.sd = tests.sd
),

ranked as (
    -- Two forms of one table are one test.
    select p_values.*, dense_rank() over (order by p, lhs_id, rhs_id) as p_rank from p_values
)

select {{ rule_columns() }}
from ranked
{% if correction == 'holm' %}
where p < (select coalesce(min(p), 2) from ranked where p * ({{ test_count }} - p_rank + 1) > {{ max_p }})
{% elif correction == 'bh' %}
where p <= (select max(p) from ranked where p * {{ test_count }} <= {{ max_p }} * p_rank)
{% else %}
where p <= {{ max_p }}
{% endif %}

-- name: list_tested_sides
-- Repeat buyers. One row per distinct pair of sides, with the share of baskets that contain each: x and y.
select
    lhs_id,
    rhs_id,
    max(case when not_left then sc + sd else sa + sb end / (sa + sb + sc + sd)) as x,
    max(case when not_right then sb + sd else sa + sc end / (sa + sb + sc + sd)) as y
from {{ tables }} as tables
group by lhs_id, rhs_id

-- name: list_lhs_members
-- The input of mining/customer_counts:find_candidate_customers. One row per left side and item that a repeat buyer has.
select edges.itemset_id, edges.item_id, edges.size, item_summaries.customer_count, 1 as min_count
from {{ subset_edges }} as edges
join {{ item_summaries }} as item_summaries on item_summaries.item_id = edges.item_id
where edges.itemset_id in (select lhs_id from {{ sides }} as sides)

-- name: list_tested_items
-- One row per item on either side.
select item_id from {{ members }} as members union select rhs_id from {{ sides }} as sides

-- name: count_lhs_blocks
-- One row per left side, customer and block, with the baskets that have the left side: in the block, and in all blocks.
select *, sum(block_count) over (partition by itemset_id, customer_id) as basket_count
from (select *, {{ to_double('%s * weight' | format(count_bits('bits'))) }} as block_count from {{ lhs_bitmaps }} as lhs) as lhs

-- name: sum_covariances
-- The test statistic is the sum over baskets of (has lhs - x) * (has rhs - y). Clustering adds to its variance the
-- products of these terms over all ordered pairs of baskets of one customer. One row per pair of sides, with that sum.
-- A customer has n baskets, l with the left side, r with the right side, and a with both. The sum is a polynomial in
-- these, so most of its terms are summed once per side, and only customers with both sides need a term per rule.
with customers as (
    select customer_id, {{ to_double('max(customer_basket_count)') }} as n from {{ repeat_baskets }} as repeat_baskets group by customer_id
),

rhs_terms as (
    select
        item_id,
        sum({{ to_double('basket_count') }} * (basket_count - 1)) as rr_pairs,
        sum({{ to_double('basket_count') }} * (customer_basket_count - 1)) as rn_pairs
    from {{ customer_items }} as customer_items
    group by item_id
),

lhs_terms as (
    select itemset_id, sum(block_count * (basket_count - 1)) as ll_pairs, sum(block_count * (n - 1)) as ln_pairs
    from {{ lhs_blocks }} as lhs
    join customers on customers.customer_id = lhs.customer_id
    group by itemset_id
),

shared_blocks as (
    select
        sides.lhs_id,
        sides.rhs_id,
        lhs.customer_id,
        lhs.block_count * customer_items.basket_count as lr_pairs,
        coalesce({{ count_bits('lhs.bits & rhs.bits') }} * lhs.weight, 0) as a,
        -2 * y * lhs.basket_count - 2 * x * (customer_items.basket_count - y * customer_basket_count) - (1 - 2 * x) * (1 - 2 * y) as a_factor
    from {{ lhs_blocks }} as lhs
    join {{ sides }} as sides on sides.lhs_id = lhs.itemset_id
    join {{ customer_items }} as customer_items
        on customer_items.customer_id = {{ probe_key('lhs.customer_id') }} and customer_items.item_id = sides.rhs_id
    left join {{ item_bitmaps }} as rhs
        on rhs.customer_id = {{ probe_key('lhs.customer_id') }} and rhs.item_id = sides.rhs_id and {{ match_blocks('rhs', 'lhs', true) }}
),

rule_terms as (
    select lhs_id, rhs_id, sum(lr_pairs) as lr_pairs, sum(a * (a + a_factor)) as a_terms
    from (
        select lhs_id, rhs_id, sum(lr_pairs) as lr_pairs, {{ to_double('sum(a)') }} as a, max(a_factor) as a_factor
        from shared_blocks
        group by lhs_id, rhs_id, case when a > 0 then customer_id end
    ) as counts
    group by lhs_id, rhs_id
)

select
    sides.lhs_id,
    sides.rhs_id,
    coalesce(a_terms + 2 * x * y * lr_pairs, 0)
        + y * y * coalesce(ll_pairs - 2 * x * ln_pairs, 0)
        + x * x * (coalesce(rr_pairs - 2 * y * rn_pairs, 0) + y * y * (select sum(n * (n - 1)) from customers)) as covariance
from {{ sides }} as sides
left join rhs_terms on rhs_terms.item_id = sides.rhs_id
left join lhs_terms on lhs_terms.itemset_id = sides.lhs_id
left join rule_terms on rule_terms.lhs_id = sides.lhs_id and rule_terms.rhs_id = sides.rhs_id

-- name: scale_contingency_tables
-- One row per rule, with its counts divided by its design effect. They are rounded half down, for the exact test.
with variances as (
    select
        tables.*,
        (
            sa * power((sc + sd) * (sb + sd), 2) + sb * power((sc + sd) * (sa + sc), 2)
            + sc * power((sa + sb) * (sb + sd), 2) + sd * power((sa + sb) * (sa + sc), 2)
        ) / power(sa + sb + sc + sd, 4) as basket_variance
    from {{ tables }} as tables
)

select
    {{ rule_columns() }}
    {% for cell in ['sa', 'sb', 'sc', 'sd'] %}
    , floor({{ cell }} / greatest(1, 1 + covariance / basket_variance) + 0.499999e0) as {{ cell }}
    {% endfor %}
from variances
join {{ covariances }} as covariances using (lhs_id, rhs_id)
