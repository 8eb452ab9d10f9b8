"""Tuned, sequential and attribute models round-trip or report what they lose, and other tools' files interoperate."""

import random
import shutil
from datetime import datetime, timedelta

import pyarrow as pa
import pytest
from jpmml_evaluator import make_backend, make_evaluator

from rulescore.errors import RulescoreError
from tests.support.helpers import get_rules
from tests.support.loaded import get_notes, write_file


def load_shop(rs, **options):
    """Customers of one age buy from one half of the items."""
    generator = random.Random(1)
    lines = [
        {
            "customer": customer,
            "age": ("young", "old")[customer % 2],
            "item": f"i{customer % 2 * 8 + int(generator.triangular(0, 10, 0))}",
            "time": datetime(2025, 1, 1) + timedelta(days=generator.randrange(180)),
        }
        for customer in range(120)
        for _ in range(8)
    ]
    rs.load(pa.Table.from_pylist(lines), name="shop", customer="customer", item="item", time="time", **options)


def list_offers(rs, model, **options):
    rs.score(model, customers="shop", **options)
    return sorted((row["customer"], row["rank"], row["item"], row["source"], row["score"]) for row in rs.scores(model))


def test_a_tuned_model_round_trips_in_pmml_and_reports_what_a_table_loses(rs, tmp_path):
    load_shop(rs)
    rs.tune("shop", model="m")
    assert "cannot rank by the sum of rule_weight" in get_notes(rs.export("m", output=tmp_path / "m.pmml"))
    rs.import_(tmp_path / "m.pmml", model="copy")
    assert list_offers(rs, "copy", include_owned=True) == list_offers(rs, "m", include_owned=True) != []
    assert "lacks a tuned model's base weights" in get_notes(rs.export("m", output=tmp_path / "m.xlsx"))
    assert "not probabilities" in get_notes(rs.import_(tmp_path / "m.xlsx", model="table"))
    weights = [{key: rule["rule_weight"] for key, rule in get_rules(rs, model).items()} for model in ("m", "table")]
    assert weights[0] == weights[1] != {}
    assert "ranks by confidence" in get_notes(rs.import_(tmp_path / "m.pmml", model="recounted", recount="shop"))


def test_sequential_rules_with_attributes_round_trip(memory_workspace, tmp_path):
    rs = memory_workspace
    load_shop(rs, attribute="age")
    rs.mine("shop", model="m", sequence_window="30d", min_count=5, min_confidence=0.05, max_len=2)
    expected = list_offers(rs, "m")
    for name in ("m.csv", "m.pmml"):
        rs.export("m", output=tmp_path / name)
        rs.import_(tmp_path / name, model="copy")
        assert list_offers(rs, "copy") == expected != []
        stored = rs.sql(
            "select distinct sequence_window, item from stored_versions join stored_items using (version_id) "
            "where model = 'copy' and attribute = 'age' order by item"
        )
        assert [tuple(row.values()) for row in stored] == [("30d", "age=old"), ("30d", "age=young")]
    with pytest.raises(RulescoreError, match="sequential rules, which cannot be recounted"):
        rs.import_(tmp_path / "m.csv", model="copy", recount="shop")
    rules = {"lhs": ["i0", "i0"], "rhs": ["age=old", "i9"], "confidence": [0.9, 0.5]}
    rs.import_(pa.table(rules), model="other", recount="shop")
    assert {offer[2] for offer in list_offers(rs, "other")} == {"i9"}


def test_invalid_settings_are_refused(memory_workspace):
    for message, columns in {
        "ranks by lift, but none of its rules has a value": {"rank_by": ["lift"]},
        "its rule_weight is -1": {"rule_weight": [-1]},
        "not a valid sequence_window": {"sequence_window": ["soon"]},
        "not a valid attributes": {"attributes": ["age"]},
    }.items():
        with pytest.raises(RulescoreError, match=message):
            memory_workspace.import_(pa.table({"lhs": ["a"], "rhs": ["b"], "confidence": [0.5]} | columns), model="m")


def test_spmf_rules_and_sides_joined_by_commas_are_read(memory_workspace, tmp_path):
    def import_text(text):
        memory_workspace.import_(write_file(tmp_path, text, "rules.txt"), model="m")
        return {key: (rule["confidence"], rule["n_both"]) for key, rule in get_rules(memory_workspace).items()}

    assert import_text("1 2 ==> 3 #SUP: 4 #CONF: 0.8\r\n1,4 ==> 2 #SUP: 3 #CONF: 0,5 #LIFT: 1,2\r\n") == {
        (("1", "2"), "3"): (0.8, 4),
        (("1", "4"), "2"): (0.5, 3),
    }
    header = 'antecedents,consequents,confidence\n"tea, milk",jam,0.6\n'
    assert (("milk", "tea"), "jam") in import_text(header + "tea,milk,0.5\n")
    assert (("tea, milk",), "jam") in import_text(header + "tea,jam,0.5\n")


def test_pmml_boolean_fields_name_items_and_an_unscorable_model_is_refused(memory_workspace, tmp_path):
    document = """<PMML><AssociationModel isScorable="true">
      <Item id="1" field="a" category="true" value="a=true"/><Item id="2" field="area" category="rural" value="rural"/>
      <Item id="3" field="b" category="T" value="T"/>
      <Itemset id="1"><ItemRef itemRef="1"/><ItemRef itemRef="2"/></Itemset>
      <Itemset id="2"><ItemRef itemRef="3"/></Itemset>
      <AssociationRule antecedent="1" consequent="2" confidence="0.5"/>
    </AssociationModel></PMML>"""
    memory_workspace.import_(write_file(tmp_path, document, "m.pmml"), model="m")
    assert set(get_rules(memory_workspace)) == {(("a", "area=rural"), "b")}
    unscorable = write_file(tmp_path, document.replace('isScorable="true"', 'isScorable="false"'), "m.pmml")
    with pytest.raises(RulescoreError, match="isScorable"):
        memory_workspace.import_(unscorable, model="m")


@pytest.mark.skipif(not shutil.which("java"), reason="JPMML needs Java.")
def test_jpmml_makes_the_same_offer(memory_workspace, tmp_path):
    rules = {"lhs": ["a", "a", "b", "a"], "rhs": ["y", "z", "z", "b"], "confidence": [0.9, 0.5, 0.4, 1.0]}
    memory_workspace.import_(pa.table(rules | {"lift": [1.1, 3, 2, 9], "jaccard": [0.1, 0.2, 0.3, 0.4]}), model="m")
    backend = make_backend("py4j")
    try:
        basket, arguments = backend.newObject("java.util.ArrayList"), backend.newObject("java.util.HashMap")
        basket.add("a")
        basket.add("b")
        arguments.put("transaction", "1")
        arguments.put("item", basket)
        for measure, expected in {"confidence": ("yzz", 0.9), "lift": ("zzy", 0.5), "jaccard": ("zzy", 0.4)}.items():
            memory_workspace.export("m", output=tmp_path / "m.pmml", rank_by=measure)
            output = make_evaluator(str(tmp_path / "m.pmml"), backend=backend).javaEvaluator.evaluate(arguments)
            ranked = "".join(item for (item,) in output["ranked_consequents"])
            assert (ranked, output["offer_confidence"]) == expected
            assert list(output["offer"]) == [ranked[0]]
    finally:
        with backend.gateway.java_process as process:  # Py4J leaves the process's pipes open.
            backend.destroyGateway()
            process.kill()
