-- Store a model's rules in the order of its own ranking, for recommend. Run by mining/precedence.py.
{% from 'mining/_macros.sql' import rule_order %}

-- name: get_largest_sum
-- An upper bound for the summed score of any item.
select coalesce(max(total + coalesce(items.base_weight, 0)), 0)
from {{ model.items }} as items
join (
    select rhs_id, sum(abs({{ finite_score(measure.name | name) }})) as total from {{ rules }} as rules group by rhs_id
    union all
    select item_id, 0 from {{ model.items }} as items
) as sums on sums.rhs_id = items.item_id

-- name: list_rule_precedences
-- One row of rule_precedences per rule that can make an offer under the measure.
select
    version_id,
    rule_id,
    row_number() over (order by {{ rule_order(measure) }}) as precedence,
    {{ fixed_point(measure.name | name, score_scale) if score_scale else 0 }} as fixed_point_score
from {{ rules }} as rules
where {{ is_rankable(measure) }}
