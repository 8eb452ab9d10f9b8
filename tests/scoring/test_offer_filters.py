"""A denylist matches every form of a key, an allowlist matches strictly, and an ambiguous list aborts the run."""

import pyarrow as pa
import pytest

from rulescore import RulescoreError
from tests.support.helpers import get_column, group_values, load_lines

pytestmark = pytest.mark.usefixtures("shared_duckdb_instance")

CUSTOMERS = ["1", "002", "ann@x.org"]
HIERARCHY = pa.table({"item": ["beer", "wine", "milk"], "aisle": ["alcohol", "alcohol", "dairy"]})
EVERYTHING = ["beer", "jam", "milk", "wine"]
UNFILTERED = dict.fromkeys(CUSTOMERS, EVERYTHING)


@pytest.fixture
def shop(rs):
    """Each of CUSTOMERS has bought only tea, and the rules offer them EVERYTHING."""
    lines = [(f"r{number}", item) for number in range(2) for item in ["tea", *EVERYTHING]]
    load_lines(rs, "customer item", lines + [(customer, "tea") for customer in CUSTOMERS], hierarchy=HIERARCHY)
    rs.mine("shop", model="m", min_count=2, max_len=2)
    return rs


@pytest.fixture
def write_list(tmp_path):
    def write(text, name="list.csv"):
        (tmp_path / name).write_text(text.replace(" / ", "\n") + "\n", encoding="utf-8")
        return tmp_path / name

    return write


def score_items(rs, model="m", **options):
    rs.score(model, **options)
    return {customer: sorted(items) for customer, items in group_values(rs.scores(model), "customer", "item").items()}


def test_a_denylist_matches_every_form_of_a_key(shop, write_list):
    for text, changes in {
        "Customer ID / 2 / ANN@X.ORG": {"002": None, "ann@x.org": None},
        "customer_id,customer / Shop Two,2.0": {"002": None},
        "customer,item / 2, / 1,JAM": {"002": None, "1": ["beer", "milk", "wine"]},
        "customer,item / ,milk": dict.fromkeys(CUSTOMERS, ["beer", "jam", "wine"]),  # noqa: RUF024
        "item,note / alcohol,recalled": dict.fromkeys(CUSTOMERS, ["jam", "milk"]),  # noqa: RUF024
    }.items():
        expected = {customer: items for customer, items in (UNFILTERED | changes).items() if items}
        assert score_items(shop, suppress=write_list(text), guard=0) == expected, text


def test_an_ambiguous_list_aborts_the_run_and_changes_nothing(shop, write_list):
    shop.score("m")
    before = list(shop.scores("m"))
    for option, text, message in [
        ("suppress", "client,item / 2,milk", 'column "client" that seems to hold customers'),
        ("suppress", "who,item / 1,milk", 'column "who" that seems to hold customers'),
        ("suppress", "customer,product_code / 2,jam", 'column "product_code" that seems to hold items'),
        ("suppress", "customer,what / 2,jam", 'column "what" that seems to hold items'),
        ("suppress", "customer / 1.23457E+11", "a spreadsheet has rounded"),
        (
            "suppress",
            "customer / 77 / 78",
            "matched 0 of 2 customers.\nUnmatched in the list: 77, 78\nKnown customers: 002",
        ),
        ("offerable", "customer,item / 2,milk", "matched 0 of 1 pair"),
        ("offerable", "item,max_offers / milk,1.5", "no value for max_offers"),
    ]:
        with pytest.raises(RulescoreError, match=message):
            shop.score("m", **{option: write_list(text)})
    assert list(shop.scores("m")) == before
    notes = shop.score("m", suppress=write_list("customer / 77"), min_match=0).notes
    assert any(note.endswith("list.csv: matched 0 of 1 customer.") for note in notes)


def test_two_generic_customer_columns_abort_the_run(rs, write_list):
    rs.load(pa.table({"who": [1, 1, 2], "what": list("aba")}), name="shop", customer="who", item="what")
    rs.mine("shop", model="m", min_count=1)
    with pytest.raises(RulescoreError, match='"customer_id" and "customer"'):
        rs.score("m", suppress=write_list("customer_id,customer / 2,Shop Two"))
    assert score_items(rs, suppress=write_list("who,customer / 2,Shop Two")) == {}


def test_an_allowlist_matches_strictly(shop, write_list):
    pairs = write_list("customer,item / 1,milk / 2,jam / ann@x.org,alcohol / ANN@X.ORG,jam / ,jam")
    assert score_items(shop, offerable=pairs) == {"1": ["milk"], "ann@x.org": ["beer", "wine"]}
    assert "--offerable allows them no item" in shop.explain("m", "002").text
    stock = write_list("item,stock / alcohol,1 / MILK,1")
    assert score_items(shop, offerable=stock) == {customer: ["beer", "wine"] for customer in CUSTOMERS}


def test_a_cookie_on_a_denylist_suppresses_its_user(rs, write_list):
    identities = pa.table({"cookie": ["k2", "k9", "k9"], "user": ["u2", "u2", "u3"]})
    lines = [("u1", "a"), ("u1", "b"), ("k2", "a"), ("k9", "a"), ("u4", "a")]
    load_lines(rs, "customer item", lines, identities=identities)
    rs.mine("shop", model="m", min_count=1)
    assert sorted(score_items(rs)) == ["k9", "u2", "u4"]
    assert sorted(score_items(rs, suppress=write_list("customer / k2"))) == ["u4"]


def test_a_group_stands_for_its_members(shop, write_list):
    assert score_items(shop, rhs="alcohol")["1"] == ["beer", "wine"]
    shop.mine("shop", model="levels", min_count=2, max_len=2, level="all")
    assert score_items(shop, "levels", top=9, suppress=write_list("item / beer"))["1"] == [
        "dairy",
        "jam",
        "milk",
        "wine",
    ]
    load_lines(shop, "customer item", [("x", "beer"), ("y", "milk")], "people", hierarchy=HIERARCHY)
    assert list(score_items(shop, "levels", customers="people", never_because="alcohol")) == ["y"]


def test_a_scoring_keeps_its_filters_and_rereads_its_lists(shop, write_list, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = write_list("customer / 1")
    assert "1" not in score_items(shop, suppress="list.csv")
    monkeypatch.chdir("/")
    write_list("customer / 2")
    assert sorted(score_items(shop, incremental=True)) == ["1", "ann@x.org"]
    (scoring,) = shop.sql("select * from scorings")
    assert (str(path) in scoring["filters"], scoring["n_customers"], scoring["n_offers"]) == (True, 4, 8)
    write_list("customer")
    with pytest.raises(RulescoreError, match="0 matched rows of --suppress where a recent one had 1"):
        shop.score("m", incremental=True)
    path.unlink()
    with pytest.raises(RulescoreError, match="There is no file"):
        shop.score("m")
    assert score_items(shop, suppress="none") == score_items(shop) == UNFILTERED


def test_a_long_veto_also_removes_a_best_seller(rs):
    load_lines(rs, "customer item", [*((1, item) for item in "abc"), (2, "a"), (3, "z"), (4, "z")])
    rules = {"lhs": ["a;b;c"], "rhs": ["z"], "form": ["not right"], "confidence": [0.9]}
    rs.import_(pa.table(rules), model="m")
    offers = score_items(rs, customers="shop", veto=True, fallback="popular")
    assert ("1" in offers, offers["2"]) == (False, ["b", "c", "z"])


def test_a_group_counts_once_in_a_sum(rs):
    lines = [(1, "beer"), (1, "wine"), (2, "beer"), (2, "milk")]
    load_lines(rs, "customer item", lines, hierarchy=HIERARCHY)
    rs.mine("shop", model="m", min_count=1, level="aisle")
    rs.score("m", combine="sum")
    assert [(row["item"], row["score"]) for row in rs.scores("m")] == [("dairy", 0.5)]


def test_expected_values_of_any_size_rank_correctly_and_negative_ones_are_not_offered(rs):
    values = {"a": 1.0, "b": 4e12, "c": 9e12, "d": -3.0}
    load_lines(rs, "customer item value", [(1, *entry) for entry in values.items()] + [(2, "a", 1.0)])
    rs.mine("shop", model="m", min_count=1)
    for combine in ("sum", "best"):
        rs.score("m", rank_by="expected_value", combine=combine, fallback="popular")
        assert get_column(rs.scores("m"), "score") == [4.5e12, 2e12]


def test_an_imported_rule_never_offers_an_attribute(rs):
    attributes = pa.table({"customer": [1], "age": ["old"]})
    load_lines(rs, "customer item", [(1, "a"), (2, "a")], attributes=attributes)
    rs.import_(pa.table({"lhs": ["a", "age=old"], "rhs": ["age=old", "b"], "confidence": [0.5, 0.4]}), model="m")
    assert score_items(rs, customers="shop") == {"1": ["b"]}
