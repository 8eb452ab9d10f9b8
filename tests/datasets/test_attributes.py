"""Customers' attributes, and the segments that they define."""

from datetime import datetime

import pyarrow as pa
import pytest

import rulescore
from rulescore.datasets.relations import open_dataset
from rulescore.errors import RulescoreError, UsageError
from tests.support.dataset_reading import fetch_all, fetch_histories, open_run
from tests.support.loaded import get_notes, write_file

pytestmark = pytest.mark.usefixtures("shared_duckdb_instance")

ROLES = {role: role for role in ("customer", "item", "time")}
SALES = "customer,item,time,Country\n1,a,2025-01-01,FR\n1,b,2025-01-03,DE\n1,b,2025-01-04,\n2,c,2025-01-02, FR\n"
PEOPLE = "name,customer_id,age\nShop One,1.0,45-54\nShop Three,3,18-24\nShop Four,4,\n"


def get_attributes(rs):
    return sorted(
        tuple(row.values()) for row in rs.sql("select customer, item from customer_purchases where kind = 'attribute'")
    )


def test_attributes_come_from_the_newest_line_and_from_a_table(rs, tmp_path):
    people = write_file(tmp_path, PEOPLE, "people.csv")
    result = rs.load(write_file(tmp_path, SALES), name="shop", **ROLES, attribute=["country", "age"], attributes=people)
    assert "Attributes: age (2 values), country (2 values)." in get_notes(result)
    assert (result.summary["customers"], result.summary["items"]) == (3, 3)
    assert get_attributes(rs) == [("1", "age=45-54"), ("1", "country=DE"), ("2", "country=FR"), ("3", "age=18-24")]
    write_file(tmp_path, "customer,age\n1,55-64\n", "people.csv")
    later = write_file(tmp_path, "customer,item,time,country\n1,c,2025-01-02,IT\n2,a,2025-02-01,ES\n")
    assert rs.load(later, name="shop", append=True).summary["customers"] == 2
    assert get_attributes(rs) == [("1", "age=55-64"), ("1", "country=DE"), ("2", "country=ES")]
    rs.sample("shop", name="sample", target="b")
    assert rs.sql("select 1 from customer_purchases where dataset = 'sample' and item = 'age=55-64'")


def test_attributes_follow_a_cookie_to_its_user_and_keep_their_history(rs, database, tmp_path):
    logins = write_file(tmp_path, "cookie,user\nc9,bob\n", "logins.csv")
    days = "".join(f"c1,a,2025-01-0{day},{country}\n" for day, country in enumerate("AAABAA", 1))
    path = write_file(tmp_path, f"customer,item,time,country\n{days}")
    rs.load(path, name="shop", **ROLES, attribute="country", identities=logins)
    write_file(tmp_path, "cookie,user\nc1,ann\n", "logins.csv")
    rs.load(write_file(tmp_path, "customer,item,time,country\nc1,b,2025-01-07,\n"), name="shop", append=True)
    assert get_attributes(rs) == [("ann", "country=A")]
    with open_run(database) as db:
        dataset = open_dataset(db, "shop")
        assert len(fetch_all(db, dataset.attribute_history)) == 5
        assert {(row.cookie, row.customer) for row in fetch_all(db, dataset.identities)} == {
            ("c9", "bob"),
            ("c1", "ann"),
        }
        for day, country in ((3, "country=A"), (5, "country=B")):
            histories = fetch_histories(dataset.cut_before(datetime(2025, 1, day)), {"country=A", "country=B"})[0]
            assert histories == {"ann": ({country: (True, True)}, [])}


def test_a_segment_is_a_condition_on_attributes_or_on_a_live_sources_columns(rs, database, tmp_path):
    options = ROLES | {"attribute": ["Country", "age"], "attributes": write_file(tmp_path, PEOPLE, "people.csv")}
    rs.load(write_file(tmp_path, SALES), name="stored", **options)
    rows = ", ".join("({}, '{}', '{}', '{}')".format(*line.split(",")) for line in SALES.splitlines()[1:])
    rs.sql(f"""create table sales as select * from (values {rows}) as lines (customer, item, "time", country)""")
    rs.load(table="sales", name="live", **options)
    with open_run(database) as db:

        def list_sold_items(name, where):
            dataset = open_dataset(db, name, where=where)
            keys = {row.item_id: row.item for row in fetch_all(db, dataset.items)}
            return {keys[row.item_id] for row in fetch_all(db, dataset.lines)}

        for name in ("stored", "live"):
            assert list_sold_items(name, "country = 'FR' and age is null") == {"c"}
            assert list_sold_items(name, """"Country" in ('DE', 'IT')""") == {"a", "b"}
            histories = fetch_histories(open_dataset(db, name), {"a", "age=18-24"})[0]
            assert histories == {"1": ({"a": (True, True)}, []), "2": ({}, []), "3": ({"age=18-24": (True, True)}, [])}
        assert list_sold_items("live", "item <> 'b'") == {"a", "c"}
        with pytest.raises(UsageError, match="The attributes are: Country, age"):
            list_sold_items("stored", "store = 'north'")
        with pytest.raises(RulescoreError, match="No customer's attributes meet"):
            list_sold_items("stored", "country = 'fr'")


def test_an_attribute_that_cannot_be_read_is_refused(duckdb_database):
    rs = rulescore.connect(duckdb_database)
    sales = pa.table({"customer": ["x"], "item": ["size=L"], "size": ["L"]})
    for options, message in [
        ({"attribute": "size"}, '"size=L" is also a product'),
        ({"attribute": "sise"}, 'Did you mean "size"'),
        ({"attribute": "sise", "attributes": pa.table({"customer": ["x"], "age": [1]})}, 'have a column "sise"'),
        ({"attributes": pa.table({"id": ["x"], "age": [1]})}, 'needs a column called "customer"'),
    ]:
        with pytest.raises(RulescoreError, match=message):
            rs.load(sales, name="shop", customer="customer", item="item", **options)
