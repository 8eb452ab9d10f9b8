-- Ridge logistic regression by Newton's method. Each iteration is one aggregate, and evaluation/regression.py solves
-- the small linear system. `examples` has the columns label (0 or 1), weight, logit_offset, and the features.

{% from 'evaluation/_macros.sql' import combine_linearly %}

-- name: summarize_examples
-- One row: the totals, and then each feature's mean.
select
    coalesce(sum(weight), 0) as total_weight,
    coalesce(sum(weight * label), 0) as positive_weight
    {% for feature in ['logit_offset'] + coefficients | list %}
    , coalesce(sum(weight * {{ feature }}) / sum(weight), 0)
    {% endfor %}
from {{ examples }} as examples

-- name: sum_derivatives
-- One row: the gradient of the log likelihood, and then the lower triangle of its negated Hessian, row by row.
-- The intercept comes first, and the features are centred on `means`.
{% set count = coefficients | length + 1 %}
with predicted as (
    select *, 1 / (1 + exp(least(greatest(-({{ intercept }} + logit_offset + {{ combine_linearly(coefficients) }}), -30), 30))) as p
    from {{ examples }} as examples
    offset 0  -- Keeps PostgreSQL from inlining p, and computing it again for each sum.
),

terms as (
    select
        {% for feature, mean in means.items() %}
        {{ feature }} - {{ mean }} as x{{ loop.index }},
        {% endfor %}
        weight * (label - p) as residual,
        weight * p * (1 - p) as curvature
    from predicted
    offset 0
)

select
    {% for row in range(count) %}
    sum(residual{{ ' * x%s' | format(row) if row }}),
    {% endfor %}
    {% for row in range(count) %}
    {% for column in range(row + 1) %}
    sum(curvature{{ ' * x%s' | format(row) if row }}{{ ' * x%s' | format(column) if column }}){{ ',' if column + 1 < count }}
    {% endfor %}
    {% endfor %}
from terms
