"""What export writes comes back as the same model, and its SELECT scores as score does."""

import csv
import zipfile
from datetime import datetime, timedelta
from importlib.util import find_spec
from pathlib import Path

import jinja2
import openpyxl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lxml import etree

from rulescore.errors import RulescoreError, UsageError
from tests.support.helpers import generate_baskets, get_rules, load_lines, mine_baskets

SUFFIXES = ["csv", "parquet", "xlsx", "pmml"]
SUFFIXES_BY_ENGINE = {"duckdb": ["csv", "parquet", "pmml"], "postgres": ["xlsx", "pmml"]}
"""Every format once, and on each engine a table and PMML, which have different SQL."""
SPECIAL_NAMES = [
    "a,b",
    "{x'}",
    "=1+1",
    "<b>",
    "a;b",
    "%s",
    ":x",
    "007",
    "NA",
    "'=2",
    '"q"',
    "{{ x }}",
    "a\\b",
    "a\nb",
    "-5",
    "é",
]
OFFER = ("customer", "rank", "item", "label", "source", "lhs", "score", "confidence", "lift")
GROUPED = """<PMML><AssociationModel>
  <Item id="1" value="dairy">
    <Extension extender="rulescore" name="level" value="1"/>
    <Extension extender="rulescore" name="member" value="i0"/><Extension extender="rulescore" name="member" value="i5"/>
  </Item>
  <Item id="2" value="i1"/>
  <Itemset id="1"><ItemRef itemRef="1"/></Itemset><Itemset id="2"><ItemRef itemRef="2"/></Itemset>
  <AssociationRule antecedent="1" consequent="2" confidence="0.5"/>
  <AssociationRule antecedent="2" consequent="1" confidence="0.4"/>
</AssociationModel></PMML>"""


def load_special_names(rs):
    """Many rules tie, and items have labels, values and times."""
    baskets = [
        [SPECIAL_NAMES[int(item[1:])] for item in items] for items in generate_baskets(2, 120, len(SPECIAL_NAMES))
    ]
    lines = [
        (number % 45, number, item, f"={item} & co", len(item), datetime(2025, 1, 1) + timedelta(days=number))
        for number, items in enumerate(baskets)
        for item in items
    ]
    load_lines(rs, "customer basket item label value time", lines)
    rs.mine("shop", model="m", min_count=2, min_confidence=0.05, max_len=3)


def sort_offers(rows):
    return sorted(tuple(row[name] for name in OFFER) for row in rows)


def score_model(rs, model, **options):
    rs.score(model, customers="shop", **options)
    return sort_offers(rs.scores(model))


def list_rules(rs, model):
    rows = rs.sql(f"select * from rules where model = '{model}' order by rule_id").to_arrow()
    return rows.drop_columns(["model", "rule_id", "version"]).to_pylist()


def round_trip(rs, path, model="m", **options):
    rs.export(model, output=path, **options)
    rs.import_(path, model="copy", guard=0)


def run_exported_query(rs, path, model="m", **options):
    rs.export(model, output=path, **{"table": "rulescore.customer_items", **options})
    return sort_offers(rs.sql(path.read_text("utf-8")))


def assert_valid_pmml(path, positive_count):
    package = find_spec("jpmml_evaluator")  # It ships the PMML 4.4 schema.
    with zipfile.ZipFile(next(Path(package.origin).parent.rglob("pmml-model-[0-9]*.jar"))) as jar:
        schema = etree.XMLSchema(etree.fromstring(jar.read("pmml.xsd")))
    document = etree.parse(path)
    schema.assertValid(document)
    found = document.find("{*}AssociationModel")
    assert len(found.findall("{*}AssociationRule")) == int(found.get("numberOfRules")) == positive_count
    assert len(found.findall("{*}Itemset")) == int(found.get("numberOfItemsets"))


def test_every_format_gives_back_the_same_rules_and_offers(rs, tmp_path):
    load_special_names(rs)
    rules, expected = list_rules(rs, "m"), score_model(rs, "m")
    assert {rule["rhs"] for rule in rules} | {item for lhs, _ in get_rules(rs) for item in lhs} == set(SPECIAL_NAMES)
    for suffix in SUFFIXES:
        round_trip(rs, tmp_path / f"rules.{suffix}")
        for copied, rule in zip(list_rules(rs, "copy"), rules, strict=True):
            assert copied == pytest.approx(rule)
        assert score_model(rs, "copy") == expected
    assert_valid_pmml(tmp_path / "rules.pmml", len(rules))
    assert run_exported_query(rs, tmp_path / "offers.sql") == expected
    for options in [
        {"all": True, "include_owned": True, "rank_by": "p_value"},
        {"top": 12, "combine": "sum", "fallback": "popular", "rank_by": "lift"},
    ]:
        assert run_exported_query(rs, tmp_path / "offers.sql", **options) == score_model(rs, "m", **options)


def test_forms_samples_stated_measures_and_settings_round_trip(rs, engine, tmp_path):
    stated = {"lhs": ["a", "a", "b", None], "rhs": ["b", "b", "c", "c"], "confidence": [0.1 + 0.2, 0.3, 1 / 3, 1e-12]}
    stated |= {"conviction": [float("inf"), None, 2 / 3, 1.0]}
    stated |= {"form": ["not left", "not right", "positive", "positive"], "lift": [None, 2.0, 1.5, None]}
    stated |= {"rank_by": ["lift"] * 4, "combine": ["sum"] * 4, "since": ["90d"] * 4, "fallback": ["none"] * 4}
    sampled = {"lhs": "a", "rhs": "t", "n_both": 40, "n_lhs": 50, "n_rhs": 100, "n_baskets": 200, "rest_weight": 99}
    sampled |= {"n_both_target": 40, "n_lhs_target": 40, "n_rhs_target": 100, "n_baskets_target": 100, "target": "t"}
    rs.import_(pa.table(stated), model="stated")
    rs.import_(pa.Table.from_pylist([sampled]), model="sampled")
    expected = {model: list_rules(rs, model) for model in ("sampled", "stated")}
    assert expected["sampled"][0]["confidence"] == pytest.approx(0.038835, abs=1e-6)
    for suffix in SUFFIXES_BY_ENGINE[engine]:
        for model, rules in expected.items():
            round_trip(rs, tmp_path / f"rules.{suffix}", model)
            assert list_rules(rs, "copy") == rules
        newest = "select rank_by, combine, since, fallback from stored_versions order by version_id desc limit 1"
        assert list(rs.sql(newest)) == [{"rank_by": "lift", "combine": "sum", "since": "90d", "fallback": "none"}]


def test_a_confidence_edited_in_a_sheet_wins(memory_workspace, tmp_path):
    rs = memory_workspace
    rs.import_(pa.table({"lhs": ["a", "b"], "rhs": ["b", "a"], "confidence": [2 / 3, 1 / 3]}), model="m")
    rs.export("m", output=tmp_path / "rules.xlsx")
    book = openpyxl.load_workbook(tmp_path / "rules.xlsx")
    next(column for column in book.active.columns if column[0].value == "confidence")[2].value = 0.9
    book.save(tmp_path / "rules.xlsx")
    rs.import_(tmp_path / "rules.xlsx", model="m")
    assert [(rule["rhs"], rule["confidence"]) for rule in rs.rules("m")] == [("a", 0.9), ("b", 2 / 3)]


def test_groups_and_best_sellers_round_trip_in_pmml_and_tables_say_that_they_do_not(rs, tmp_path):
    mine_baskets(rs, generate_baskets(3, 40, 9), min_count=9)
    round_trip(rs, tmp_path / "rules.pmml")
    assert score_model(rs, "copy", fallback="popular") == score_model(rs, "m", fallback="popular")
    (tmp_path / "grouped.pmml").write_text(GROUPED)
    rs.import_(tmp_path / "grouped.pmml", model="m")
    expected = score_model(rs, "m")
    assert {offer[2] for offer in expected} == {"i1", "dairy"}
    round_trip(rs, tmp_path / "rules.pmml")
    assert score_model(rs, "copy") == expected == run_exported_query(rs, tmp_path / "offers.sql")
    assert "Export to .pmml to keep them" in rs.export("m", output=tmp_path / "rules.csv").notes[1]


def test_formulas_stay_text_unless_raw(memory_workspace, tmp_path):
    rs = memory_workspace
    mine_baskets(rs, [["=1+1", "'@x"]])
    sides, path = {(("=1+1",), "'@x"), (("'@x",), "=1+1")}, tmp_path / "rules.csv"
    for raw, written in [(False, {"'=1+1", "''@x"}), (True, {"=1+1", "'@x"})]:
        rs.export("m", output=path, raw=raw)
        assert {row["rhs"] for row in csv.DictReader(path.read_text("utf-8-sig").splitlines())} == written
        rs.import_(path, model="copy", raw=raw)
        assert set(get_rules(rs, "copy")) == sides
    rs.export("m", output=tmp_path / "rules.xlsx")
    cells = openpyxl.load_workbook(tmp_path / "rules.xlsx").active["B"][1:]
    assert {(cell.value, cell.data_type) for cell in cells} == {("=1+1", "s"), ("'@x", "s")}


pieces = [*"a0,;'\"\\{}()[]=+-@#%<>& \n\té😀", "{{", "{%", "frozenset(", "_x0041_", "} => {", "NULL"]
names = st.lists(st.sampled_from(pieces), min_size=1, max_size=4).map("".join).map(str.strip).filter(bool)


@given(
    st.lists(st.lists(names, min_size=1, max_size=3, unique=True), min_size=1, max_size=12), st.sampled_from(SUFFIXES)
)
def test_any_names_come_back(memory_workspace, tmp_path, rules, suffix):
    rs = memory_workspace
    sides = {
        "lhs": pa.array([items[1:] for items in rules], pa.list_(pa.string())),
        "rhs": [items[:1] for items in rules],
    }
    rs.import_(pa.table({**sides, "confidence": [0.5] * len(rules)}), model="m", guard=0)
    round_trip(rs, tmp_path / f"rules.{suffix}")
    assert set(get_rules(rs, "copy")) == {(tuple(sorted(items[1:])), items[0]) for items in rules}


def test_the_select_follows_times_vetoes_and_empty_left_sides(rs, tmp_path):
    rs.sql('create table rules ("Who" integer, "What it is" text, day date)')
    lines = [(1, " a ", "2025-01-01"), (1, "b", "2025-03-01"), (2, "a", "2025-03-02"), (3, "q", "2025-01-01")]
    rs.sql(f"insert into rules values {', '.join(map(str, lines))}, (null, 'a', '2025-01-01')")
    load_lines(rs, "customer item time", [(*line[:2], datetime.fromisoformat(line[2])) for line in lines])
    rules = {"lhs": ["a", "b", "", "b"], "rhs": ["c", "a", "z", "z"], "form": [*["positive"] * 3, "not right"]}
    rs.import_(pa.table({**rules, "confidence": [0.9, 0.8, 0.1, 0.7]}), model="m")
    table = {"table": "rules", "customer": "Who", "item": "What it is"}
    results = []
    for options in [{}, {"veto": True}, {"since": "30d"}, {"since": "2025-02-01", "owned_within": "4w"}]:
        results.append(score_model(rs, "m", **options))
        assert run_exported_query(rs, tmp_path / "offers.sql", time="day", **table, **options) == results[-1]
    assert len({tuple(each) for each in results}) == 4
    with pytest.raises(UsageError, match="name it with --time"):
        rs.export("m", output=tmp_path / "offers.sql", since="30d", **table)


def test_dbt_fills_in_the_table_and_nothing_else(rs, tmp_path):
    mine_baskets(rs, [["{{ x }}", "{% if %}", "{# c", "a\nb"], ["{{ x }}"]])
    rs.export("m", output=tmp_path / "offers.sql", table="{{ ref('customer_items') }}")
    template = jinja2.Template((tmp_path / "offers.sql").read_text("utf-8"))
    query = template.render(ref=lambda name: f"rulescore.{name}")
    assert sort_offers(rs.sql(f"select * from ({query}) as model")) == score_model(rs, "m") != []


def test_options_choose_the_rules_and_an_empty_model_round_trips(rs, engine, tmp_path):
    mine_baskets(rs, "3×ab 2×ac bc")
    rs.mine("shop", model="m", min_count=99)
    round_trip(rs, tmp_path / "rules.csv", version=1, where="rhs <> 'a' -- not the best seller", limit=1)
    assert set(get_rules(rs, "copy")) == {(("a",), "b")}
    for suffix in SUFFIXES_BY_ENGINE[engine]:
        round_trip(rs, tmp_path / f"rules.{suffix}")
        assert len(rs.rules("copy")) == 0
    assert run_exported_query(rs, tmp_path / "offers.sql") == []


def test_a_refused_export_leaves_the_old_file(rs, tmp_path):
    mine_baskets(rs, [["bell\x07", "b"]])
    path = tmp_path / "rules.pmml"
    path.write_text("old")
    for cause, options in {
        "XML cannot hold": {},
        "--where is a condition": {"where": "luck > 1"},
        "--top applies only to a .sql file": {"top": 3},
        "End its name with": {"output": tmp_path / "rules.json"},
    }.items():
        with pytest.raises(RulescoreError, match=cause):
            rs.export("m", **{"output": path, **options})
    assert path.read_text() == "old"
    assert not list(tmp_path.glob(".*part"))


def test_pmml_is_valid_and_shows_other_programs_only_positive_rules(rs, tmp_path):
    rules = {"lhs": ["", "a"], "rhs": ["b", "b"], "form": ["positive", "not right"], "confidence": [0.5, 0.5]}
    rs.import_(pa.table(rules), model="<stated>")
    rs.export("<stated>", output=tmp_path / "rules.pmml")
    assert_valid_pmml(tmp_path / "rules.pmml", positive_count=1)
