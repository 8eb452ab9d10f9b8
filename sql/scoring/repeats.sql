-- The probability that a customer buys one of their own items again within a tuned model's horizon: a logistic
-- regression on how often and how recently they bought it. Run by scoring/repeats.py; evaluation/training.py fits it.
-- Both steps run unchanged on every engine, since the exported SELECT embeds them.

-- name: compute_features
-- One row per customer and own item. A purchase's weight in recent_count halves every half_life_days.
-- The weights are multiples of 2^-20, so that their sum is the same in any order. A purchase with no time has weight 0.
with purchases as (
    select
        lines.customer_id,
        lines.item_id,
        items.repeat_logit,
        count(*) as purchase_count,
        max(lines.bought_at) as last_bought_at,
        {% set age_days = '%s - %s' | format(day_number(as_of), day_number('lines.bought_at')) %}
        {{ to_double('coalesce(sum(case when lines.bought_at is not null then floor(1048576 * %s) end), 0)' | format(
            'power(%s, least(greatest(%s, 0) / %s, 30))' | format(to_double('0.5'), age_days, half_life_days)
        )) }} / 1048576 as recent_count
    from {{ lines }} as lines
    join {{ items }} as items on items.item_id = lines.item_id
    group by lines.customer_id, lines.item_id, items.repeat_logit
)

select
    customer_id,
    item_id,
    repeat_logit,
    purchase_count,
    last_bought_at,
    ln({{ to_double('purchase_count') }}) as log_purchase_count,
    ln(recent_count + 0.05) as log_recent_count,
    ln({{ to_double('count(*) over (partition by customer_id)') }}) as log_history_size,
    ln(sum(recent_count) over (partition by customer_id) + 0.05) as log_recent_activity
from purchases

-- name: score_repeats
-- One row per customer and own item. The item's term is repeat_logit.
{% set half_life_days = coefficients.half_life_days %}
select
    customer_id,
    item_id,
    purchase_count,
    last_bought_at,
    1 / (1 + exp(-(
        {{ coefficients.intercept }} + repeat_logit
        + {{ coefficients.log_purchase_count }} * log_purchase_count
        + {{ coefficients.log_recent_count }} * log_recent_count
        + {{ coefficients.log_history_size }} * log_history_size
        + {{ coefficients.log_recent_activity }} * log_recent_activity
    ))) as probability
from (
    {% include 'scoring/repeats:compute_features' %}

) as features
where repeat_logit is not null
