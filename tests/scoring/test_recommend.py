"""rulescore.recommend, from a client that knows nothing of the Python package."""

from contextlib import closing

import duckdb
import psycopg
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.helpers import generate_baskets, load_baskets, mine_baskets

BASKETS = generate_baskets(10, 300, 14)
CARTS = [*BASKETS[:12], ["never seen"], ["i1", " i1 ", "i13"]]


@pytest.fixture
def recommend(engine, database):
    connect, mark = (duckdb.connect, "?") if engine == "duckdb" else (psycopg.connect, "%s")

    def call(model, carts):
        with closing(connect(database)) as client:
            query = f"select * from rulescore.recommend({mark}, {mark}, 4)"
            return [client.execute(query, [model, cart]).fetchall() for cart in carts]

    return call


def fetch_scored_offers(rs, carts):
    load_baskets(rs, carts, "carts")
    rs.score("m", customers="carts", top=4)
    rows = list(rs.scores("m"))
    columns = ("rank", "item", "rule_id", "confidence", "lift", "probability")
    return [
        [tuple(row[name] for name in columns) for row in rows if row["customer"] == str(number)]
        for number in range(1, len(carts) + 1)
    ]


def test_it_equals_score_under_each_stored_ranking(rs, recommend, tmp_path):
    mine_baskets(rs, BASKETS, min_count=4, min_confidence=0.25)
    assert recommend("m", CARTS) == fetch_scored_offers(rs, CARTS)
    rs.export("m", output=tmp_path / "rules.parquet")
    rules = pq.read_table(tmp_path / "rules.parquet").to_pandas()
    for stored in [
        {"fallback": "popular"},
        {"rank_by": "lift", "fallback": "popular"},
        {"rank_by": "p_value"},
        {"rank_by": "leverage", "combine": "sum"},
    ]:
        rs.import_(rules.assign(**stored), model="m", recount="shop")
        assert recommend("m", CARTS) == fetch_scored_offers(rs, CARTS)


def test_a_model_of_a_sample_gives_the_populations_figures(rs, recommend):
    load_baskets(rs, BASKETS)
    rs.sample("shop", target="i11", name="rare")
    rs.mine("rare", model="m", min_count=4)
    assert recommend("m", CARTS) == fetch_scored_offers(rs, CARTS)


def test_imported_rules_and_an_empty_left_side(rs, recommend):
    rules = {"lhs": ["a", "a;b", "a", "a;d", ""], "rhs": list("ccbez"), "confidence": [0.5, 0.9, 0.7, 1, 0.2]}
    rs.import_(pa.table(rules), model="m")
    carts = [["a", "b"], ["q"]]
    offers = recommend("m", carts)
    assert [[(row[1], row[3]) for row in rows] for rows in offers] == [[("c", 0.9), ("z", 0.2)], [("z", 0.2)]]
    assert offers == fetch_scored_offers(rs, carts)


def test_an_unknown_model_is_an_error(recommend):
    with pytest.raises((duckdb.Error, psycopg.Error), match='There is no model "nope"'):
        recommend("nope", [["a"]])
