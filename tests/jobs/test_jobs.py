"""Job files, and `run`."""

import json
from pathlib import Path

import duckdb
import psycopg
import pytest

import rulescore
from rulescore.jobs.file import read_jobs
from rulescore.options.base import get_declared_options
from rulescore.options.commands import COMMANDS
from rulescore.options.database import Settings
from rulescore.options.jobs import Run
from rulescore.options.types import SqlText
from rulescore.workspace import VERBS
from tests.support.helpers import get_column
from tests.support.nightly import (
    ENDLESS,
    STEPS,
    fetch_offers,
    fetch_sorted_rows,
    find_orphans,
    run_pipeline,
    start_command,
    wait_for_output,
    write_orders,
)


def format_step(job="nightly", **options):
    return f"\n[[jobs.{job}.steps]]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in options.items())


@pytest.fixture
def job_file(tmp_path):
    directory = tmp_path / "etc"
    directory.mkdir()
    write_orders(directory / "orders.csv")

    def write_file(text):
        (directory / "jobs.toml").write_bytes(text.encode())
        return str(directory / "jobs.toml")

    return write_file


def test_a_job_does_what_its_commands_do_with_paths_beside_its_file(cli, rs, job_file, tmp_path):
    text = STEPS.replace("orders.csv", "ord*.csv")
    text += format_step(command="sql", query="create table people as select 1 as id union all select 999")
    text += format_step(command="append", scoring="m", to="people", key="id", in_place=True)
    text += format_step(command="scores", scoring="m", output="offers.parquet")
    done = cli("run", job_file("\ufeff" + text.replace("\n", "\r\n")), "--format", "json")

    reference = rulescore.connect(":memory:")
    run_pipeline(reference, tmp_path / "etc/orders.csv")
    assert fetch_offers(rs) == fetch_offers(reference) != []
    exported = duckdb.read_parquet(str(tmp_path / "etc/offers.parquet")).select("customer, rank, item, lhs")
    assert sorted(exported.fetchall(), key=repr) == fetch_offers(rs)
    assert fetch_sorted_rows(rs, "select id, offer_1 is null from people") == [(1, False), (999, True)]
    report = json.loads(done.stdout)
    assert (report["status"], report["exit_code"]) == ("done", 0)
    steps = report["jobs"][0]["steps"]
    assert get_column(steps, "status") == ["done"] * 6
    assert steps[2]["summary"]["offers"] == len(fetch_offers(rs))
    assert fetch_sorted_rows(rs, "select command from runs where job = 'nightly' and status = 'done'") == [
        (verb,) for verb in ("append", "load", "mine", "run", "score")
    ]


def test_a_broken_feed_keeps_the_old_result_and_later_jobs_still_run(rs, job_file, tmp_path, caplog):
    file = job_file(STEPS + format_step("other", command="sql", query="select 1"))
    assert rs.run(file).summary["status"] == "done"
    before = fetch_offers(rs)
    write_orders(tmp_path / "etc/orders.csv", n_baskets=8)

    result = rs.perform(Run(file))
    assert result.error.exit_code == 1
    assert [job["status"] for job in result.summary["jobs"]] == ["failed", "done"]
    assert 'dataset "shop" is kept' in str(result.error)
    assert 'dataset "shop" is kept' in caplog.text
    unguarded = STEPS.replace('"load"', '"load"\nguard = 0')
    assert get_column(rs.perform(Run(job_file(unguarded))), "status") == ["done", "failed", "skipped"]
    unguarded = unguarded.replace('"mine"', '"mine"\nguard = 0')
    with pytest.raises(rulescore.RulescoreError, match='scoring "m" is kept'):
        rs.run(job_file(unguarded))
    rs.sql("delete from run_figures")  # As after an upgrade from storage format 0001.
    with pytest.raises(rulescore.RulescoreError, match='scoring "m" is kept'):
        rs.run(job_file(unguarded))
    assert fetch_offers(rs) == before
    assert find_orphans(rs) == []

    assert rs.run(job_file(unguarded + "guard = 0")).summary["status"] == "done"
    assert fetch_offers(rs) != before


def test_a_rerun_of_a_failed_job_replaces_its_batch(rs, job_file, tmp_path):
    run_pipeline(rs, tmp_path / "etc/orders.csv")
    text = format_step(command="score", model="m", top=1, keep=True, cooldown="28d")
    text += format_step(command="append", scoring="m", to="people", key="id", into="mailing")
    file = job_file(text + format_step(command="sql", query="select * from receipts"))
    batches = "select batch_id, count(*) from offer_history group by batch_id"
    with pytest.raises(rulescore.RulescoreError, match=r"Step 2 \(append\)"):
        rs.run(file)
    first_offers = fetch_offers(rs)
    rs.sql("create table people as select distinct customer as id from customer_items")
    for _ in range(2):
        with pytest.raises(rulescore.RulescoreError, match=r"Step 3 \(sql\)"):
            rs.run(file)
    ((first_batch, offer_count),) = fetch_sorted_rows(rs, batches)
    assert (fetch_offers(rs), offer_count) == (first_offers, len(first_offers))

    # A week later, the delivered offers are history, although their job never finished.
    rs.sql("update pending_batches set delivered_at = delivered_at - interval '7 days'; create table receipts (n int)")
    rs.run(file)
    assert not set(fetch_offers(rs)) & set(first_offers)
    rs.run(file)
    assert len(fetch_sorted_rows(rs, batches)) == 3
    rs.drop("history", "m", batch_id=first_batch)
    assert len(fetch_sorted_rows(rs, batches)) == 2
    assert first_batch not in dict(fetch_sorted_rows(rs, batches))


def test_no_output_replaces_a_source_a_list_a_job_file_or_the_database(job_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path / "etc")
    rs = rulescore.connect(tmp_path / "rules.duckdb")
    Path("optouts.csv").write_text("customer\n1\n")
    run_pipeline(rs, "orders.csv")
    with pytest.raises(rulescore.RulescoreError, match="would replace the input --suppress"):
        rs.score("m", suppress="optouts.csv", output="optouts.csv")
    rs.score("m", suppress="optouts.csv")
    file = job_file(format_step(command="list", output="link.csv"))
    contents = {path: path.read_bytes() for path in Path.cwd().iterdir()}
    monkeypatch.chdir(tmp_path)
    Path("database.csv").symlink_to("rules.duckdb")
    Path("etc/link.csv").symlink_to("jobs.toml")
    for output, role in [
        ("etc/orders.csv", "a source"),
        ("etc/optouts.csv", "a list"),
        ("database.csv", "the database"),
    ]:
        for verb in (rs.scores, rs.export, rs.score):
            with pytest.raises(rulescore.RulescoreError, match=f"would replace {role}"):
                verb("m", output=output)
    with pytest.raises(rulescore.UsageError, match="would replace the job file"):
        rs.run(file)
    assert {path: path.read_bytes() for path in contents} == contents

    text = format_step(command="sql", query="select 1 as basket, 'a' as item", output="feed.csv")
    text += format_step(command="load", files=["feed.csv"], name="feed", basket="basket", item="item")
    assert [rs.run(job_file(text)).summary["status"] for _ in range(2)] == ["done", "done"]


INVALID_FILES = [
    (STEPS.replace("min-count", "min-cuont"), 'line 13, job "nightly", step 2: mine has no option', '"min-count"?'),
    (STEPS.replace('"score"', '"scroe"'), 'line 16, job "nightly", step 3', 'Did you mean "score"?'),
    (STEPS.replace("top = 2", 'top = "two"'), "line 18", "top takes a whole number"),
    (STEPS + "all = true", "line 15", "top and all exclude each other"),
    (STEPS + "rank-by = 'lfit'", "step 3", 'Did you mean "lift"?'),
    (STEPS + "output = 'offers.txt'", "step 3", ".parquet"),
    (STEPS + "threads = 2", "line 19", "It belongs to the job"),
    (STEPS + "rank_by = 'lift'\nrank-by = 'lift'", "line 20", "given twice"),
    (STEPS + "name = '${RULESCORE_NOT_SET}'", "line 19", "RULESCORE_NOT_SET is empty or not set"),
    (STEPS + "name = '${oops'", "line 19", "${NAME}"),
    (STEPS + "top = 3", "not valid TOML", "line 19"),
    (STEPS.replace('["orders.csv"]', "[\n1,\n]"), "line 4", "takes text"),
    (STEPS.replace('dataset = "shop"\n', ""), "step 2", 'mine needs "dataset"'),
    (STEPS + format_step(command="scores", scoring="m"), "step 4", 'needs "output"'),
    (STEPS + format_step(command="run", file="jobs.toml"), "step 4", "is no step"),
    ("shedule = '@daily'" + STEPS, "line 1", 'Did you mean "schedule"?'),
    ("[jobs.nightly]\nschedule = '61 * * * *'" + STEPS, 'line 2, job "nightly"', "bad minute"),
    ("schedule = '*/90 * * * *'" + STEPS, "line 1", "the step 90 exceeds"),
    ("[jobs.nightly]\nschedule = '0 0 31 2 *'" + STEPS, "line 2", "no cron schedule"),
    ("timezone = 'Europe/Londn'" + STEPS, "line 1", '"Europe/London"?'),
    ("timezone = '../etc'" + STEPS, "line 1", "no time zone"),
    ("[jobs.a]\nsteps = [\n{command='list', output='a.csv'},\n{command='mine', modle='m'},\n]", "line 4", '"model"?'),
    ("[jobs.a]\nsteps = ['mine']", "step 1", "names its command"),
    ("[jobs.a]", 'job "a"', "no list of steps"),
    ("[job.a]", "line 1", '"jobs"?'),
    ("[[jobs]]", "line 1", "[jobs.NAME]"),
    ("", "jobs.toml", "There is no job"),
    ("db = 'C:\\Users'".replace("'", '"'), "not valid TOML", "single quotes"),
    ("#" * 200_000, "jobs.toml", "too large"),
]


def test_an_error_is_located_and_explained_before_anything_runs(job_file, tmp_path):
    rs = rulescore.connect(tmp_path / "new.duckdb")
    for text, location, advice in INVALID_FILES:
        with pytest.raises(rulescore.UsageError) as refused:
            rs.run(job_file(text))
        assert location in str(refused.value)
        assert advice in str(refused.value)
    with pytest.raises(rulescore.UsageError, match='Did you mean "nightly"'):
        rs.run(job_file(STEPS), "nihgtly")
    with pytest.raises(rulescore.UsageError, match="has no schedule"):
        rs.schedule(job_file(STEPS))
    checked = rs.run(job_file("schedule = '@daily'" + STEPS), dry_run=True)
    assert get_column(checked, "command") == ["load", "mine", "score"]
    assert "next due at" in checked.notes[-1]
    assert not (tmp_path / "new.duckdb").exists()


def test_settings_come_from_the_command_line_then_the_job_then_the_file(job_file, tmp_path, monkeypatch):
    monkeypatch.setenv("TOP", "7")
    monkeypatch.setenv("OWNED", "yes")
    text = "db = 'file.duckdb'\nthreads = 1\nwait = 3\n[jobs.nightly]\nthreads = 2\nmemory = '${MEMORY_UNSET:-1GB}'"
    text += STEPS.replace("top = 2", "top = '${TOP}'\ninclude-owned = '${OWNED}'\nname = '$${a} $5'")
    text += "offerable = 'stock'\nsuppress = ['no.csv', 'crm.optouts']\nsince = 2025-03-01"
    text += format_step("elsewhere", command="sql", query="${RULESCORE_NOT_SET}")
    (job,) = read_jobs(job_file(text), ["nightly"], Settings(wait=5))
    assert job.settings == Settings(db=str(tmp_path / "etc/file.duckdb"), threads=2, memory="1GB", wait=5)
    assert job.steps[2].get_given_values() == {
        "model": "m",
        "top": 7,
        "include_owned": True,
        "name": "${a} $5",
        "offerable": "stock",
        "suppress": [str(tmp_path / "etc/no.csv"), "crm.optouts"],
        "since": "2025-03-01",
    }


def test_every_step_is_a_verb_and_the_examples_are_valid(monkeypatch):
    assert set(COMMANDS.values()) == set(VERBS)
    options = [option for command in VERBS for option in get_declared_options(command).values()]
    assert {option.kind for option in options if option.help.metavar == "SQL"} == {SqlText}
    monkeypatch.delenv("RULESCORE_DB", raising=False)
    examples = sorted((Path(__file__).parents[2] / "examples").glob("*.toml"))
    assert examples
    for example in examples:
        assert all(job.timetable for job in read_jobs(str(example), [], Settings()))


def test_secrets_from_the_environment_reach_no_log_error_or_run(cli, rs, job_file, monkeypatch):
    monkeypatch.setenv("TENANT", "s3cr3t-tenant")
    text = STEPS.replace('item = "item"', 'item = "item"\nwhere = "item <> \'${TENANT}\'"')
    text += format_step(command="sql", query="select cast('${TENANT}' as integer)")
    done = cli("run", job_file(text), "--format", "json", "--show-sql", code=1)
    history = repr(fetch_sorted_rows(rs, "select options, error from runs"))
    for output in (done.stdout, done.stderr, history):
        assert "s3cr3t" not in output
        assert "${TENANT}" in output


def test_a_job_that_is_running_is_busy_for_everyone_else(cli, database, engine, job_file, tmp_path):
    file = job_file(format_step(command="sql", query=ENDLESS) + format_step("other", command="sql", query="select 1"))
    with start_command(tmp_path, database, "run", file, "nightly") as first:
        wait_for_output(first, "(sql) started")
        done = cli("run", file, "nightly", "--wait", "0.2", "--format", "json", code=75)
        assert json.loads(done.stdout)["status"] == "busy"
        if engine == "duckdb":
            assert f"(PID {first.pid})" in done.stderr
        else:
            assert rulescore.connect(database, wait=0).run(file, "other").summary["status"] == "done"
        first.terminate()
        assert first.wait(30) == 130
    assert fetch_sorted_rows(rulescore.connect(database), "select status from runs where job = 'nightly'") == [
        ("cancelled",)
    ]
    if engine == "postgres":
        with psycopg.connect(database) as other:
            here = "database = (select oid from pg_database where datname = current_database())"
            assert other.execute(f"select * from pg_locks where locktype = 'advisory' and {here}").fetchall() == []


@pytest.mark.parametrize("engine", ["postgres"])
def test_a_job_that_loses_its_lock_stops_after_the_current_step(rs, job_file):
    query = """
        select pg_terminate_backend(pid, 5000) from pg_locks
        where locktype = 'advisory' and objsubid = 1
            and database = (select oid from pg_database where datname = current_database())
    """
    text = format_step(command="sql", query=query) + format_step(command="sql", query="select 1")
    result = rs.perform(Run(job_file(text)))
    assert get_column(result, "status") == ["done", "skipped"]
    assert "PostgreSQL failed" in str(result.error)
