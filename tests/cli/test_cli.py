import csv
import json
import os
import pty
import re
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from lxml import html

import rulescore
from rulescore.cli.help import EVERYDAY_OPTIONS
from rulescore.cli.main import build_root_command
from rulescore.cli.reference import render_reference
from tests.support.helpers import generate_baskets, mine_baskets

ODD_NAMES = ["a,b", "{x'}", "=1+1", "<b>", "a;b", "%s", ":x", "{{ 1 }}", 'q"', "back\\slash", "?"]


@pytest.fixture
def invoke(database, tmp_path, monkeypatch):
    """Run a command in this process, which saves importing the libraries again."""
    monkeypatch.chdir(tmp_path)
    root = build_root_command()
    return lambda *arguments: CliRunner().invoke(root, ["--db", database, *map(str, arguments)], catch_exceptions=False)


def test_the_whole_job_runs_on_a_database_that_was_never_used(untouched_database, cli, tmp_path):
    (tmp_path / "sales.csv").write_text("Who,What\n1,a\n1,b\n2,a\n")
    (tmp_path / "crm.csv").write_text("id\n2\n")
    db = ["--db", untouched_database]
    assert cli("list", "--format", "json", *db).stdout.split() == ["[", "]"]
    cli("load", "sales.csv", "--name", "shop", "--item", "what", "--customer", "who", *db)
    assert "create table" in cli("mine", "shop", "--model", "m", "--min-count", 1, "--show-sql", *db).stderr
    assert json.loads(cli("score", "m", "--format", "json", *db).stdout)["offers"] == 1
    cli("append", "m", "--to", "crm.csv", "--key", "id", "--output", "out.csv", *db)
    assert (tmp_path / "out.csv").read_text().splitlines()[1].startswith("2,b,")
    runs = json.loads(cli("runs", "--format", "json", *db).stdout)
    assert [(run["command"], run["status"]) for run in runs] == [
        (command, "done") for command in ("append", "score", "mine", "load")
    ]


def test_only_the_table_is_shortened_and_it_says_so(rs, invoke):
    n_rules = mine_baskets(rs, generate_baskets(9, 50, 8)).summary["rules"]
    table = invoke("rules", "m")
    assert (len(table.stdout.splitlines()), "first 20 rows" in table.stderr) == (22, True)
    assert len(list(csv.DictReader(invoke("rules", "m", "--format", "csv").stdout.splitlines()))) == n_rules
    assert len(json.loads(invoke("rules", "m", "--format", "json", "--limit", 30).stdout)) == 30


@pytest.mark.parametrize("engine", ["duckdb"])
def test_the_command_line_exports_imports_and_scores(rs, invoke):
    mine_baskets(rs, "3×ab a")
    assert "Wrote 2 rules to rules.pmml" in invoke("export", "m", "--output", "rules.pmml").stderr
    imported = invoke("import", "rules.pmml", "--model", "n", "--recount", "shop")
    assert "imported 2 rules, counted in 4 baskets" in imported.stderr
    assert rs.score("n").summary["offers"] == 1


def test_exit_codes_tell_wrong_usage_from_failure(cli, engine):
    assert "nowhere" in cli("sql", "select * from nowhere", code=1).stderr
    if engine == "duckdb":  # These do not depend on the engine.
        assert "--min-support 0.05" in cli("mine", "shop", "--model", "m", "--min-support", 5, code=2).stderr
        assert 'no dataset "shop"' in cli("mine", "shop", "--model", "m", code=1).stderr
        assert "missing.csv" in cli("import", "missing.csv", "--model", "n", code=1).stderr


def test_odd_names_stay_text_from_load_to_offer(rs):
    name = "My {{model}}: 100% \"select\" 'x'"
    mine_baskets(rs, [ODD_NAMES[:1]] + [[ODD_NAMES[0], each] for each in ODD_NAMES[1:]], model=name, min_confidence=0)
    rs.score(name, all=True, rhs=ODD_NAMES)
    assert {row["item"] for row in rs.scores(name, customer="1")} == set(ODD_NAMES[1:])
    assert "%s is offer" in rs.explain(name, "1", item="%s").text
    assert [row["name"] for row in rs.list()] == ["shop", name, name]


def test_dropping_leaves_no_rows_and_no_scoring_without_its_model(rs):
    mine_baskets(rs, "2×ab a")
    rs.score("m")
    with pytest.raises(rulescore.RulescoreError, match="drop scoring m"):
        rs.drop("model", "m")
    for kind, name in [("dataset", "shop"), ("scoring", "m"), ("model", "m")]:
        rs.drop(kind, name)
    for table in ("dataset_lines", "stored_rules", "stored_itemset_items", "stored_offers", "scored_customers"):
        assert not rs.sql(f"select * from {table}")


def test_python_names_a_misspelt_option_and_results_turn_into_frames():
    with rulescore.connect(":memory:") as rs:
        mine_baskets(rs, "2×ab a")
        with pytest.raises(rulescore.UsageError, match='Did you mean "min_count"'):
            rs.mine("shop", model="m", mincount=2)
        assert list(rs.rules("m").to_pandas()["rhs"]) == rs.rules("m").to_polars()["rhs"].to_list() == ["a", "b"]


def test_progress_shows_on_a_terminal(duckdb_database):
    mine_baskets(rulescore.connect(duckdb_database), "2×ab a")
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "rulescore", "--db", duckdb_database, "score", "m"]
    subprocess.run(command, stderr=terminal, env=os.environ | {"TERM": "xterm"}, check=True, timeout=60)
    assert "Working" in os.read(screen, 65536).decode()


def test_help_imports_no_engine():
    libraries = {"alembic", "duckdb", "jinja2", "psycopg", "pyarrow", "pyspark", "rich", "sqlalchemy"}
    check = f"import sys, rulescore.cli.main as m; m.build_root_command(); print({libraries} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", check], capture_output=True, text=True).stdout == "set()\n"


@pytest.mark.parametrize("engine", ["duckdb"])
def test_the_demo_runs_again_and_leaves_users_files_alone(invoke, tmp_path):
    (tmp_path / "orders.csv").write_text("mine")
    for _ in range(2):
        assert "because they bought" in invoke("demo").stdout
    assert (tmp_path / "orders.csv").read_text() == "mine"


def test_the_demo_refuses_a_database_with_other_datasets(rs):
    mine_baskets(rs, "ab")
    with pytest.raises(rulescore.RulescoreError, match="a database of its own"):
        rs.demo()


def test_the_command_reference_is_fresh():
    assert (Path(__file__).parents[2] / "docs/commands.md").read_text() == render_reference(), "Run: make commands"


def test_help_shows_every_option_once_with_the_everyday_ones_first():
    root = build_root_command()
    for name, command in root.commands.items():
        text = CliRunner().invoke(root, [name, "--help"]).output
        flags = [option.opts[0] for option in command.params if option.opts[0].startswith("--") and not option.hidden]
        assert sorted(re.findall(r"(?m)^  (--[\w-]+)", text[re.search("[Oo]ptions:", text).end() :])) == sorted(flags)
        assert set(EVERYDAY_OPTIONS.get(name, "").split()) <= {option.name for option in command.params}
    text = CliRunner().invoke(root, ["score", "--help"]).output
    assert text.index("Everyday options") < text.index("  --top") < text.index("Campaigns") < text.index("  --control")


def test_a_notebook_shows_a_result_as_a_table_of_text():
    with rulescore.connect(":memory:") as rs:
        page = html.fromstring(rs.sql("""select '<b>' || range as "<i>" from range(25)""")._repr_html_())
    assert page.xpath("//th/text()") == ["<i>"]
    assert page.xpath("//td/text()") == [f"<b>{number}" for number in range(20)]
    assert "20 of 25 rows" in page.text_content()


def test_redirected_output_is_utf8_under_a_legacy_code_page():
    command = [sys.executable, "-m", "rulescore", "--db", ":memory:", "sql", "select 'a → b' as rule"]
    output = subprocess.run(command, capture_output=True, check=True, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert "a → b" in output.stdout.decode()
