-- Ids are taken from here in ranges, and never used twice.
create table rulescore.counters (
    name text not null,
    last_id bigint not null
);
insert into rulescore.counters values ('run', 0), ('itemset', 0), ('rule', 0);

-- A dataset, a model version and a scoring's result each take the id of the run that made them.
create table rulescore.stored_runs (
    run_id integer primary key,
    command text not null,
    job text,
    options text not null,  -- JSON
    status text not null check (status in ('running', 'done', 'failed', 'cancelled', 'died')),
    started_at timestamp not null,
    finished_at timestamp,
    error text
);

create table rulescore.stored_run_steps (
    run_id integer not null,
    position integer not null,
    step text not null,
    statements integer not null,
    rows bigint not null,
    seconds float8 not null
);
{% if postgres %}
create index on rulescore.stored_run_steps (run_id);
{% endif %}
