create table {{ schema }}.installed_views (
    release text not null,
    digest text not null
);

create table {{ schema }}.run_figures (
    run_id integer not null,
    subject text not null,
    signature text not null,
    unit text not null,
    figure bigint not null,
    is_baseline boolean not null
);

create table {{ schema }}.pending_batches (
    job {{ key }} primary key,
    batch_id text not null,
    delivered_at timestamp
);

alter table {{ schema }}.job_slots rename to job_checkpoints;
alter table {{ schema }}.job_checkpoints rename column slot to scheduled_at;
alter table {{ schema }}.job_checkpoints rename column deaths to crash_count;
alter table {{ schema }}.job_checkpoints rename column settled to is_finished;
