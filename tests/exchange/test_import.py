"""Rules from other tools and from people become models that score."""

import csv
import gzip
import random
from pathlib import Path

import pandas
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rulescore.errors import RulescoreError
from tests.support import oracle
from tests.support.helpers import generate_baskets, get_offers, get_rules, load_baskets, parse_baskets

SAMPLES = Path(__file__).parents[1] / "fixtures" / "rules"
BASKETS = [line.split("|") for line in (SAMPLES / "baskets.txt").read_text("utf-8").splitlines()]
PMML = """<?xml version="1.0"?>
<PMML version="4.1" xmlns="http://www.dmg.org/PMML-4_1">
  <AssociationModel functionName="associationRules" numberOfTransactions="10">
    <Extension extender="other"><Item id="1" value="not an item"/></Extension>
    <Item id="1" value="a &amp; b"/><Item id="2" value="007" mappedValue="Film"/><Item id="x" value="c"/>
    <Itemset id="1" support="0.5"><ItemRef itemRef="1"/></Itemset>
    <Itemset id="2"><ItemRef itemRef="2"/><ItemRef itemRef="x"/></Itemset>
    <Itemset id="3"><ItemRef itemRef="2"/></Itemset>
    <Itemset id="4"/>
    <AssociationRule antecedent="1" consequent="2" support="0.2" confidence="0.4" lift="2"/>
    <AssociationRule antecedent="1" consequent="3" support="0.4" confidence="0.8" lift="1.6" affinity="0.5"/>
    <AssociationRule antecedent="4" consequent="3" support="0.5" confidence="0.5"/>
  </AssociationModel>
</PMML>
"""


def build_frame(*rules, columns="lhs rhs confidence"):
    return pa.table(dict(zip(columns.split(), zip(*rules, strict=True), strict=True)))


def get_confidences(rs, model="m"):
    return {key: rule["confidence"] for key, rule in get_rules(rs, model).items()}


def test_a_plain_table_scores_and_lacks_what_it_does_not_state(rs):
    rules = build_frame(("a", "c", 0.5), ("b; a", "c", 0.9), ("a", "b", 0.7), ("a;d", "e", 1.0), (None, "z", 0.1))
    assert rs.import_(rules, model="m").summary["rules"] == 5
    load_baskets(rs, parse_baskets("ab q"))
    rs.score("m", customers="shop")
    assert get_offers(rs) == {"1": [("c", "a, b"), ("z", "")], "2": [("z", "")]}
    rule = get_rules(rs)[("a", "b"), "c"]
    assert rule["confidence"] == 0.9
    assert {rule[name] for name in ("support", "lift", "n_both", "chi_square", "p_value", "conviction")} == {None}


def test_several_right_items_are_split_and_repeats_and_circles_reported(rs):
    rules = build_frame(
        ("a", "b;c", 0.4, 9.0),
        ("a", "c;d", 0.5, 9.0),
        ("a", "b", 0.6, 2.0),
        ("a;a", "b", 0.7, 3.0),
        ("x;y", "y", 1.0, 1.0),
        columns="lhs rhs confidence lift",
    )
    result = rs.import_(rules, model="m")
    found = {key: (rule["confidence"], rule["lift"]) for key, rule in get_rules(rs).items()}
    assert found == {(("a",), "b"): (0.7, 3), (("a",), "c"): (0.5, None), (("a",), "d"): (0.5, None)}
    assert [result.summary[name] for name in ("rules", "split", "repeated", "circular")] == [3, 2, 1, 1]
    assert len(result.notes) == 4


def test_recounting_fills_every_measure(rs):
    load_baskets(rs, parse_baskets("3×ab a 2×bc"))
    result = rs.import_(build_frame(("a", "b"), ("", "c"), ("q", "a"), columns="lhs rhs"), model="m", recount="shop")
    counts = {key: [rule[f"n_{n}"] for n in ("both", "lhs", "rhs", "baskets")] for key, rule in get_rules(rs).items()}
    assert counts == {(("a",), "b"): [3, 4, 5, 6], ((), "c"): [2, 6, 2, 6], (("q",), "a"): [0, 0, 4, 6]}
    assert get_confidences(rs) == {(("a",), "b"): 0.75, ((), "c"): pytest.approx(1 / 3), (("q",), "a"): None}
    assert 'lacks 1 of the rules\' items, such as "q"' in result.notes[1]
    rs.score("m", fallback="popular")
    assert [item for item, _ in get_offers(rs)["4"]] == ["b", "c"]


def test_recounts_of_every_form_equal_brute_force(rs):
    baskets, draw = [set(each) for each in generate_baskets(1, 80, 7)], random.Random(1)
    forms = {"positive": (0, 0), "not right": (0, 1), "not left": (1, 0), "not both": (1, 1)}
    picks = [sorted(draw.sample([f"i{number}" for number in range(7)], draw.randint(2, 4))) for _ in range(20)]
    load_baskets(rs, baskets)
    rules = [(";".join(items[1:]), items[0], form, 0.5) for items in picks for form in forms]
    rs.import_(build_frame(*rules, columns="lhs rhs form confidence"), model="m", recount="shop")
    for form, (not_left, not_right) in forms.items():
        found = get_rules(rs, form=form)
        assert set(found) == {(tuple(items[1:]), items[0]) for items in picks}
        for (lhs, rhs), rule in found.items():
            left = {number for number, items in enumerate(baskets) if (set(lhs) <= items) != not_left}
            right = {number for number, items in enumerate(baskets) if (rhs in items) != not_right}
            assert (rule["n_both"], rule["n_lhs"], rule["n_rhs"]) == (len(left & right), len(left), len(right))
    with pytest.raises(RulescoreError, match="That is all of them"):
        rs.import_(build_frame(("x", "y", 1.0)), model="m", recount="shop")


@pytest.mark.parametrize("name", ["arules.csv", "arules_default.txt", "arules_frame.csv", "mlxtend.csv"])
def test_files_of_arules_and_mlxtend_give_the_rules_of_their_baskets(memory_workspace, name):
    expected = {(rule.lhs, rule.rhs): rule for rule in oracle.rules(BASKETS, 2, 0.5)}
    load_baskets(memory_workspace, BASKETS)
    if name.startswith("arules"):
        expected |= {((), item): oracle.Rule((), item, n, 10, n, 10) for item, n in [("milk", 8), ("bread", 6)]}
        # "jam,red" is never a right side, so only the dataset can tell that it is one item.
        assert "may have been read as two" in memory_workspace.import_(SAMPLES / name, model="m").notes[-1]
        assert get_rules(memory_workspace)[("jam", "red"), "milk"]["n_both"] == 2
        assert get_rules(memory_workspace)[("007",), "bread"]["lift"] == pytest.approx(10 / 6)
    memory_workspace.import_(SAMPLES / name, model="m", recount="shop" if name.startswith("arules") else None)
    found = get_rules(memory_workspace)
    assert set(found) == set(expected)
    for key, rule in expected.items():
        for measure in ("support", "confidence", "lift"):
            assert found[key][measure] == pytest.approx(float(getattr(rule, measure)))


def test_a_right_side_of_arules_shows_that_a_comma_is_part_of_a_name(memory_workspace):
    texts = ["{x} => {a,b}", "{a,b,x} => {y}", "{towel, blue,x} => {y}", "{y} => {x}", "{z} => {x,y}"]
    result = memory_workspace.import_(
        build_frame(*((text, 0.5) for text in texts), columns="rules confidence"), model="m"
    )
    kept = {(("x",), "a,b"), (("a,b", "x"), "y"), (("towel, blue", "x"), "y"), (("y",), "x")}
    assert set(get_rules(memory_workspace)) == kept | {(("z",), "x"), (("z",), "y")}
    assert 'Read 2 names with a comma, such as "a,b"' in result.notes[-1]


def test_a_frame_of_frozensets_is_read_and_left_as_it_was(rs):
    sides = {"antecedents": [frozenset({"a;b", 7}), frozenset()], "consequents": [frozenset({"NA"}), frozenset({"c"})]}
    rules = pandas.DataFrame({**sides, "confidence": [0.5, 0.2], "conviction": [float("inf"), None]}, index=[4, 9])
    rs.import_(rules, model="m")
    assert get_confidences(rs) == {(("7", "a;b"), "NA"): 0.5, ((), "c"): 0.2}
    assert get_rules(rs)[("7", "a;b"), "NA"]["conviction"] == float("inf")
    assert rules.to_dict("list")["antecedents"] == sides["antecedents"]


names = st.text(st.sampled_from("a7,;'\"\\{}()[] \n\té\x07\u200b😀\U000e0001xun"), max_size=6).map(
    lambda text: f"<{text}>"
)


@given(st.lists(st.frozensets(names, max_size=3), min_size=20, max_size=20))
def test_any_set_that_python_prints_is_read_back(memory_workspace, sides):
    rules = [(repr(side), f"frozenset({{np.int64({number})}})", 1.0) for number, side in enumerate(sides)]
    memory_workspace.import_(build_frame(*rules, columns="antecedents consequents confidence"), model="m")
    assert set(get_rules(memory_workspace)) == {(tuple(sorted(side)), str(number)) for number, side in enumerate(sides)}


def test_either_side_may_be_a_list_or_wholly_empty(memory_workspace):
    for lhs, items in [(["a;b", "c"], ("a;b", "c")), ([], ()), (None, ())]:
        memory_workspace.import_(build_frame((lhs, "z", 0.5)), model="m")
        assert get_confidences(memory_workspace) == {(items, "z"): 0.5}


def test_code_in_a_file_is_refused_and_not_run(memory_workspace, tmp_path):
    code = f"frozenset({{open({str(tmp_path / 'ran')!r}, 'w').name}})"
    with pytest.raises(RulescoreError, match=r"rule 1: cannot read .* as a set of mlxtend"):
        memory_workspace.import_(
            build_frame((code, "frozenset({'b'})", 1.0), columns="antecedents consequents confidence"), model="m"
        )
    assert not (tmp_path / "ran").exists()


def test_numbers_are_read_as_people_write_them(memory_workspace, tmp_path):
    for cells, separator in [
        (["0.85", "1,234", "1.5"], ","),
        (["0,85", "1.234", "1,5"], ";"),
        (["85 %", "1234", "1.5"], "\t"),
    ]:
        with (tmp_path / "rules.csv").open("w", newline="") as file:
            rows = [["LHS", "RHS", "Confidence", "count", "lift"], ["a", "b", *cells], ["a", "c", cells[0], "NA", ""]]
            csv.writer(file, delimiter=separator).writerows(rows)
        memory_workspace.import_(tmp_path / "rules.csv", model="m")
        found = [(rule["confidence"], rule["n_both"], rule["lift"]) for rule in memory_workspace.rules("m")]
        assert found == [(0.85, 1234, 1.5), (0.85, None, None)]


def test_a_faulty_table_is_refused_with_its_cause_and_leaves_the_model(memory_workspace):
    good = ("a", "b", "0.5")
    memory_workspace.import_(build_frame(good, ("a", "c", "0.5")), model="m")
    counted = "lhs rhs confidence n_both n_lhs"
    faults = {
        "rule 2: its confidence is 85.*write it as 85%": build_frame(good, ("a", "c", "85")),
        "rule 1: its confidence is -0.1": build_frame(("a", "c", -0.1)),
        "rule 2: its confidence is 'high', which is not a number": build_frame(good, ("a", "c", "high")),
        "rule 2: it has no confidence.*--recount": build_frame(good, ("a", "c", None)),
        "rule 1: it has no confidence": build_frame(("a", "c"), columns="lhs rhs"),
        "rule 1: it has no right side": build_frame(("a", " ", 0.5)),
        "more than 100 items": build_frame((";".join(map(str, range(100))), "b", 0.5)),
        "counts are not whole numbers that fit": build_frame(("a", "b", 0.5, 5, 4), columns=counted),
        "n_both / n_lhs is 2 / 4": build_frame(("a", "b", 0.9, 2, 4), columns=counted),
        "write the file with `rulescore export`": build_frame(
            ("a, b", "c", 0.5, 2), columns="lhs rhs confidence lhs_size"
        ),
        'its form is "odd"': build_frame((*good, "odd"), columns="lhs rhs confidence form"),
        "several models": build_frame((*good, 5), ("a", "c", "1", 6), columns="lhs rhs confidence n_baskets"),
        'no measure "luck"': build_frame((*good, "luck"), columns="lhs rhs confidence rank_by"),
        "as a rule of arules": build_frame(("{a} -> {b}", 0.5), columns="rules confidence"),
        "cannot read '' as a rule": build_frame(("{a} => {b}", 0.5), (None, 0.5), columns="rules confidence"),
        "Its columns are: left, right, confidence": build_frame(good, columns="left right confidence"),
    }
    for cause, table in faults.items():
        with pytest.raises(RulescoreError, match=cause):
            memory_workspace.import_(table, model="m")
    with pytest.raises(RulescoreError, match="raise --max-rules"):
        memory_workspace.import_(build_frame(("a", "b;c", 0.5)), model="m", max_rules=1)
    with pytest.raises(RulescoreError, match='the old model "m" is kept'):
        memory_workspace.import_(build_frame(good), model="m", guard=0.9)
    assert len(memory_workspace.rules("m")) == 2


def test_pmml_is_read_whatever_its_name_and_encoding(rs, tmp_path):
    files = {"rules.txt": PMML.encode("utf-16"), "rules.pmml.gz": gzip.compress(PMML.encode())}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
        assert rs.import_(tmp_path / name, model="m").summary["split"] == 1
        shown = ("confidence", "support", "coverage", "lift", "jaccard")
        assert {key: [rule[each] for each in shown] for key, rule in get_rules(rs).items()} == {
            (("a & b",), "007"): [0.8, 0.4, 0.5, 1.6, 0.5],
            (("a & b",), "c"): [0.4, 0.2, 0.5, None, None],
            ((), "007"): [0.5, 0.5, None, None, None],
        }
    assert list(rs.sql("select distinct label from rules where rhs = '007'")) == [{"label": "Film"}]


def test_faulty_pmml_is_refused_and_entities_are_not_expanded(memory_workspace, tmp_path):
    (tmp_path / "private.txt").write_text("private")

    def declaring(entity):
        return PMML.replace("<PMML", f"<!DOCTYPE PMML [<!ENTITY e {entity}>]><PMML").replace("a &amp; b", "&e;")

    faults = [
        ("declares XML entities", declaring('"text"')),
        ("declares XML entities", declaring(f'SYSTEM "{(tmp_path / "private.txt").as_uri()}"')),
        ("not valid XML", PMML[:400]),
        ("not valid XML", ""),
        ("no AssociationModel", PMML.replace("AssociationModel", "TreeModel")),
        ("several association models", PMML.replace("</PMML>", "<AssociationModel/></PMML>")),
        ('missing Item "y"', PMML.replace('itemRef="x"', 'itemRef="y"')),
        ('missing Itemset "9"', PMML.replace('antecedent="4"', 'antecedent="9"')),
        (
            'several Items have the id "1"',
            PMML.replace('Item id="2"', 'Item id="1"').replace('itemRef="2"', 'itemRef="1"'),
        ),
        ("rule 2: its confidence is 80", PMML.replace('"0.8"', '"80"')),
    ]
    for cause, text in faults:
        (tmp_path / "rules.pmml").write_text(text)
        with pytest.raises(RulescoreError, match=cause):
            memory_workspace.import_(tmp_path / "rules.pmml", model="m")
    (tmp_path / "rules.pmml").write_text(PMML)
    with pytest.raises(RulescoreError, match="more than 2 rules"):
        memory_workspace.import_(tmp_path / "rules.pmml", model="m", max_rules=2)


@given(st.sampled_from(["rules.pmml", "arules_default.txt", "arules.csv", "mlxtend.csv"]), st.integers())
def test_a_damaged_file_is_imported_or_refused_in_plain_words(memory_workspace, tmp_path, name, seed):
    draw = random.Random(seed)
    content = bytearray(PMML.encode() if name == "rules.pmml" else (SAMPLES / name).read_bytes())
    for _ in range(draw.randint(1, 3)):
        start = draw.randrange(len(content))
        content[start : start + draw.randint(0, 4)] = draw.choices(b"{}\"',\\<> =-1e\n\0\xff", k=draw.randint(0, 2))
    (tmp_path / name).write_bytes(content)
    try:
        outcome = memory_workspace.import_(tmp_path / name, model="m").notes[0]
    except RulescoreError as error:
        outcome = str(error)
    assert "imported" in outcome or name in outcome
