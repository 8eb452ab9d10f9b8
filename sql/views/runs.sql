-- Public views of runs.

-- name: create_runs
create or replace view {{ schema }}.runs as
select
    run_id,
    command,
    case when status = 'running' and run_id not in (
{% include 'catalog:list_live_runs' %}

    ) then 'died' else status end as status,
    started_at,
    finished_at,
    error,
    job,
    options,
    {{ to_double('extract(epoch from finished_at - started_at)') }} as seconds
from {{ schema }}.stored_runs;

{{ comment('runs', 'One row per recorded execution of anything that writes.', {
    'run_id': 'The run.',
    'command': 'The verb, such as load, mine or score. A job as a whole is a run too.',
    'status': 'running, done, failed, cancelled, or died when its process was killed.',
    'started_at': 'When it started, in UTC.',
    'finished_at': 'When it ended, in UTC.',
    'error': 'Why it failed.',
    'job': 'The job that it was a step of.',
    'options': 'The options that differ from their defaults, as JSON.',
    'seconds': 'How long it took.',
}) }}

-- name: create_run_steps
create or replace view {{ schema }}.run_steps as
select run_id, "position", step, statements, "rows", seconds
from {{ schema }}.stored_run_steps;

{{ comment('run_steps', 'One row per SQL step of a run, summed over its executions.', {
    'run_id': 'The run.',
    'position': 'The order in which the steps first ran.',
    'step': 'The step, as FILE:NAME.',
    'statements': 'How often it ran.',
    'rows': 'The rows that it wrote or returned.',
    'seconds': 'The time that it took, summed over connections.',
}) }}
