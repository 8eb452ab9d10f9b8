-- How far each scheduled job got with its newest slot. Only the holder of the job's lock writes here.
create table rulescore.job_slots (
    job {{ key }} primary key,
    slot timestamp not null,  -- the scheduled time, in UTC
    signature text not null,  -- of the steps; a job that has changed since starts over
    steps_done integer not null,
    deaths integer not null,  -- attempts that began and never ended
    settled boolean not null  -- done, or failed for good
);
