"""The timetable, and `schedule`."""

import re
import time
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import duckdb
import pytest

import rulescore
from rulescore.jobs.timetable import Timetable
from tests.support.nightly import ENDLESS, fetch_sorted_rows, find_orphans, start_command, wait_for_output

INSERT_STEP = '[[jobs.{job}.steps]]\ncommand = "sql"\nquery = "insert into ticks values (\'{job}\')"\n'
QUERY_STEP = '[[jobs.{job}.steps]]\ncommand = "sql"\nquery = "{query}"\n'


def parse_utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


@pytest.mark.parametrize(
    ("cron", "start", "expected"),
    [
        ("30 2 * * *", "2026-03-28 00:00", ["03-28 01:30", "03-29 01:00", "03-30 00:30"]),
        ("30 2 * * *", "2026-10-24 00:00", ["10-24 00:30", "10-25 00:30", "10-26 01:30"]),
        ("10,40 2 * * *", "2026-10-25 00:00", ["10-25 00:10", "10-25 00:40", "10-26 01:10"]),
        ("0,30 2,3 * * *", "2026-03-29 00:00", ["03-29 01:00", "03-29 01:30", "03-30 00:00"]),
        ("@hourly", "2026-10-24 23:30", ["10-25 00:00", "10-25 01:00", "10-25 02:00"]),
        ("0 0-23 * * *", "2026-10-24 23:30", ["10-25 00:00", "10-25 01:00", "10-25 02:00"]),
        ("0 0-23 * * *", "2026-03-28 23:30", ["03-29 00:00", "03-29 01:00", "03-29 02:00"]),
        ("0 30 2 * * *", "2026-03-28 00:00", ["03-28 01:30", "03-29 01:00", "03-30 00:30"]),
        ("0 30 2 * * *", "2026-10-24 00:00", ["10-24 00:30", "10-25 00:30", "10-26 01:30"]),
        ("*/30 2 * * *", "2026-10-24 23:00", ["10-25 00:00", "10-25 00:30", "10-26 01:00"]),
        ("0 12 * * sat-SUN", "2026-01-02 00:00", ["01-03 11:00", "01-04 11:00", "01-10 11:00"]),
        ("0 12 * * 6-1", "2026-01-02 00:00", ["01-03 11:00", "01-04 11:00", "01-05 11:00", "01-10 11:00"]),
    ],
)
def test_a_job_fires_once_per_scheduled_time_across_clock_changes(cron, start, expected):
    timetable = Timetable.parse_schedule(cron, ZoneInfo("Europe/Berlin"))
    times = [parse_utc(f"2026-{each}") for each in expected]
    moment = parse_utc(start)
    while moment < times[-1]:
        assert timetable.find_next(moment) == min(each for each in times if each > moment)
        if moment >= times[0]:
            assert timetable.find_latest(moment) == max(each for each in times if each <= moment)
        moment += timedelta(minutes=5)


@pytest.fixture
def scheduler(database, tmp_path):
    rulescore.connect(database).sql("create table ticks (job text)")

    def start(text, name="scheduler"):
        (tmp_path / f"{name}.toml").write_text(text)
        return start_command(tmp_path, database, "schedule", f"{name}.toml", name=name)

    return start


def stop_scheduler(process):
    process.terminate()
    assert process.wait(30) == 0, process.output()
    assert all(re.match(r"\d{4}-\S+Z (INFO|WARNING|ERROR) ", line) for line in process.output().splitlines())
    return process.output()


def insert_old_checkpoint(rs):
    rs.sql("insert into job_checkpoints values ('a', timestamp '2001-01-01', '', 0, 0, true)")


def test_a_new_job_waits_and_one_that_missed_many_times_catches_up_once(scheduler, rs):
    text = "".join(f"[jobs.{job}]\nschedule = '@yearly'\n" + INSERT_STEP.format(job=job) for job in "ab")
    text += INSERT_STEP.format(job="manual")
    insert_old_checkpoint(rs)
    for _ in range(2):
        with scheduler(text) as process:
            wait_for_output(process, "next due at", times=2)
            # An idle scheduler holds nothing.
            assert fetch_sorted_rows(rs, "select * from ticks") == [("a",)]
            assert "manual: has no schedule, and is skipped" in stop_scheduler(process)
    assert fetch_sorted_rows(rs, "select job from job_checkpoints where is_finished") == [("a",), ("b",)]


def test_sigterm_cancels_the_statement_and_the_next_start_resumes_at_that_step(scheduler, rs):
    rs.sql(f"create view work as {ENDLESS}")
    text = (
        "schedule = '@yearly'\n" + INSERT_STEP.format(job="a") + QUERY_STEP.format(job="a", query="select * from work")
    )
    insert_old_checkpoint(rs)
    with scheduler(text) as process:
        wait_for_output(process, "step 2 of 2 (sql) started")
        time.sleep(0.5)
        assert "cancelled" in stop_scheduler(process)
    assert fetch_sorted_rows(rs, "select status from runs") == [("cancelled",)]
    rs.sql("drop view work; create view work as select 1 as n")
    with scheduler(text) as process:
        wait_for_output(process, "next due at")
        assert "from step 2" in stop_scheduler(process)
    assert fetch_sorted_rows(rs, "select * from ticks") == [("a",)]
    rs.sql("drop view work")
    assert find_orphans(rs) == []


@pytest.mark.parametrize("engine", ["duckdb"])
def test_a_busy_database_is_retried_with_back_off_and_a_real_failure_is_not(scheduler, rs, database):
    text = "schedule = '@yearly'\nwait = 0\nretry-wait = 0.1\n" + INSERT_STEP.format(job="a")
    text += QUERY_STEP.format(job="a", query="select * from missing")
    insert_old_checkpoint(rs)
    with duckdb.connect(database) as holder, scheduler(text) as process:
        wait_for_output(process, "retry 3 of 8 in 0.4 s")
        holder.close()
        wait_for_output(process, "next due at")
        log = stop_scheduler(process)
    assert log.count("ERROR a: failed. Step 2 (sql)") == log.count("(sql) done") == 1
    assert fetch_sorted_rows(rs, "select steps_done, is_finished from job_checkpoints") == [(1, True)]


@pytest.mark.parametrize("engine", ["postgres"])
def test_two_schedulers_share_the_times_and_different_jobs_run_in_parallel(scheduler, rs):
    text = (
        "schedule = '* * * * * *'\n"
        + INSERT_STEP.format(job="a")
        + QUERY_STEP.format(job="a", query="select pg_sleep(0.3)")
    )
    text += QUERY_STEP.format(job="b", query="select pg_sleep(600)")
    with scheduler(text, "one") as one, scheduler(text, "two") as two:
        for process in (one, two):
            wait_for_output(process, "scheduler: started")
        while len(fetch_sorted_rows(rs, "select * from ticks")) < 5:
            time.sleep(0.3)
        log = stop_scheduler(one) + stop_scheduler(two)
    times = re.findall(r"a: (?:started for|catching up on) (\S+ [^\s,]+)$", log, re.MULTILINE)
    assert len(times) == len(set(times)) >= len(fetch_sorted_rows(rs, "select * from ticks")) - 1 >= 4
    overlapping = """
        select earlier.job, later.job as other from runs as earlier join runs as later
        on earlier.run_id < later.run_id and later.started_at < earlier.finished_at group by 1, 2
    """
    assert {("b", "a")} <= set(fetch_sorted_rows(rs, overlapping)) <= {("a", "b"), ("b", "a")}


@pytest.mark.parametrize("engine", ["postgres"])
def test_a_scheduler_that_stands_by_takes_over_from_one_that_dies(scheduler, rs):
    rs.sql("create view work as select pg_sleep(600 * (1 - count(*))) is null from ticks where job = 'go'")
    text = "schedule = '@yearly'\nretry-wait = 1\n" + INSERT_STEP.format(job="a")
    text += QUERY_STEP.format(job="a", query="select * from work")
    insert_old_checkpoint(rs)
    with scheduler(text, "one") as one:
        wait_for_output(one, "step 2 of 2 (sql) started")
        with scheduler(text, "two") as two:
            wait_for_output(two, "standing by")
            rs.sql("insert into ticks values ('go')")
            one.kill()
            wait_for_output(two, "next due at")
            assert "from step 2" in stop_scheduler(two)
    assert fetch_sorted_rows(rs, "select * from ticks") == [("a",), ("go",)]
    assert fetch_sorted_rows(rs, "select status from runs") == [("died",), ("done",)]


@pytest.mark.parametrize("engine", ["duckdb"])
def test_a_scheduled_time_is_skipped_after_three_crashes(scheduler, rs):
    text = "schedule = '@yearly'\n" + QUERY_STEP.format(job="a", query=ENDLESS)
    insert_old_checkpoint(rs)
    for _ in range(3):
        with scheduler(text) as process:
            wait_for_output(process, "(sql) started")
    with scheduler(text) as process:
        wait_for_output(process, "next due at")
        assert "this scheduled time is skipped" in stop_scheduler(process)
    assert fetch_sorted_rows(rs, "select status from runs") == [("died",)] * 3
