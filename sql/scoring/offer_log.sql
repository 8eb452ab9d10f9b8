-- Record which offers were sent, in batches. Run by scoring/offer_log.py.

-- name: find_undelivered_batch
-- The scoring's current batch, if an append of it has failed and none has succeeded.
select batch_id
from {{ schema }}.stored_scorings as scorings
where name = {{ scoring }}
    and exists (
        select 1 from {{ schema }}.stored_runs as runs
        where command = 'append' and status <> 'done' and started_at >= scorings.scored_at and strpos(runs.options, {{ option }}) > 0
    )
    and not exists (
        select 1 from {{ schema }}.offer_log as log
        where log.scoring = scorings.name and log.batch_id = scorings.batch_id and is_delivered is not null
    )

-- name: delete_offers
delete from {{ schema }}.offer_log
where scoring = {{ scoring }}{{ ' and batch_id = %s' | format(batch_id) if batch_id }}

-- name: select_batch
-- One row of offer_log per offer of a scoring.
select
    scoring, {{ run_id }} as run_id, {{ batch_id }} as batch_id, {{ offered_at }} as offered_at, {{ dataset }} as dataset,
    model, version, customer, rank, item, rule_id, score, probability, source, reason, arm = 'control' as control
from {{ schema }}.scores
where scoring = {{ scoring }}

-- name: mark_delivered
-- An offer is delivered once some append has written it, or would have outside the control arm.
{% set is_written %}
customer in (select customer from {{ customers }} as customers) and {{ 'item in (%s)' | format(items | join(', ')) if items else 'rank <= %s' | format(top) }}
{% endset %}
update {{ schema }}.offer_log
set is_delivered = {{ is_written }}
where scoring = {{ scoring }} and batch_id = {{ batch_id }} and is_delivered is not true
