"""What a report says about each kind of model and scoring, in headless Chromium."""

import re
from collections import Counter

import pyarrow as pa
import pytest
from playwright.sync_api import expect

from tests.support.browser import open_page
from tests.support.helpers import generate_baskets, load_lines, mine_baskets
from tests.support.report import get_rows, get_summary, read_data
from tests.support.stores import get_day

pytestmark = pytest.mark.usefixtures("shared_duckdb_instance")


def get_coverage(page):
    terms, values = (page.locator(f"#coverage {tag}").all_inner_texts() for tag in ("dt", "dd"))
    return {term: int(value.replace(",", "")) for term, value in zip(terms, values, strict=True)}


def test_offer_totals_equal_the_database_without_the_control_arm(rs, browser, path):
    baskets = [*generate_baskets(4, 60, 14, longest=4), ["rare"]]
    lines = [(f"secret-{number}", item, item.upper()) for number, items in enumerate(baskets) for item in items]
    load_lines(rs, "customer item label", lines)
    rs.mine("shop", model="m", min_count=3)
    rs.score("m", top=2)
    rs.score("m", name="trial", top=2, fallback="popular", control=0.3)

    for option, name in ((None, "m"), ("trial", "trial")):
        assert rs.report("m", output=path, scoring=option).summary["scoring"] == name
        offers = list(rs.sql(f"select * from scores where scoring = '{name}'"))
        sent_offers = [offer for offer in offers if offer["arm"] != "control"]
        recipient_count = len({offer["customer"] for offer in sent_offers})
        control_count = len({offer["customer"] for offer in offers}) - recipient_count
        item_counts, source_counts = (Counter(offer[key] for offer in sent_offers) for key in ("label", "source"))
        first_counts = Counter(offer["label"] for offer in sent_offers if offer["rank"] == 1)
        labels = sorted(item_counts, key=lambda label: (-item_counts[label], label))[:10]
        assert bool(control_count) == bool(source_counts["popular"]) == (name == "trial")
        assert "secret" not in path.read_text("utf-8") + str(read_data(path))

        with open_page(browser, path) as page:
            assert get_coverage(page) == {
                "Customers scored": 61,
                "Get an offer": recipient_count,
                **({"Held back for comparison": control_count} if control_count else {}),
                "Have no offer": 61 - recipient_count - control_count,
                "Offers to send": len(sent_offers),
                "Different products": len(item_counts),
            }
            assert page.locator("#sources .value small").all_inner_texts() == [
                f"({source_counts[source]})" for source in ("rule", "repeat", "popular")
            ]
            assert page.locator("#most-offered .item").all_inner_texts() == labels
            assert page.locator("#most-offered .value").all_inner_texts() == [
                f"{item_counts[label]} ({first_counts[label]} first)" for label in labels
            ]


def test_a_rule_shows_its_counts_and_explains_its_measures(duckdb_workspace, browser, path):
    mine_baskets(duckdb_workspace, "12×ab 3×a 5×b 20×c")
    duckdb_workspace.report("m", output=path)

    with open_page(browser, path) as page:
        page.click(".card")
        expect(page.locator("#details .sentence")).to_have_text("80% of baskets with a also have b.")
        expect(page.locator("#details .evidence")).to_have_text("1.88× the usual 43% · 12 of 15 baskets")
        assert page.locator("#counts b").all_inner_texts() == ["12", "3", "5", "20"]
        assert page.locator("#counts small").all_inner_texts() == [f"{n} expected" for n in (6.4, 8.6, 11, 14)]
        expect(page.locator("#details dl")).to_contain_text("Conviction2.88How many times more often")
        expect(page.locator("#details dl")).to_contain_text("p-valueunder 0.001How often luck alone")


def test_an_empty_model_says_so(rs, browser, path):
    mine_baskets(rs, "a b c")
    rs.score("m")
    assert rs.report("m", output=path).summary["rules_shown"] == 0

    with open_page(browser, path) as page:
        for text in ("This model has no rules.", "0% of customers get an offer", "Nothing was offered."):
            expect(page.locator("#overview-view")).to_contain_text(text)
        page.fill("#search", "a")
        assert get_summary(page) == "0 of 0 rules found for “a”."


def test_imported_rules_may_lack_counts_or_a_left_side(rs, browser, path):
    rules = {"lhs": ["a;b", "", "c"], "rhs": ["c", "a", "d"], "confidence": [0.996, 0.5, 0.25]}
    rs.import_(pa.table(rules), model="m")
    rs.report("m", output=path)

    with open_page(browser, path) as page:
        assert sorted(page.locator(".node").all_inner_texts()) == list("abcd")
        page.click("nav >> text='Rules'")
        assert get_rows(page) == [["a + b", "c", "99.6%"], ["anything", "a", "50%"], ["c", "d", "25%"]]
        expect(page.locator("#scatter")).to_be_hidden()
        page.click("td >> text=anything")
        expect(page.locator("#details .sentence")).to_have_text("50% of all baskets have a.")
        expect(page.locator("#details")).to_contain_text("--recount")
        assert not re.search("NaN|null|undefined|None", page.text_content("main") + page.text_content("dialog"))


def test_negative_rules_are_worded_by_form_and_lift(rs, browser, path):
    mine_baskets(rs, "10×ab 9×c 1×ac")
    rules = [
        ("b", "a", "positive"),
        ("b", "c", "not right"),
        ("c", "a", "positive"),
        ("a;b", "c", "not left"),
        ("c", "b", "not both"),
        ("a", "b", "not both"),
    ]
    rows = [{"lhs": lhs, "rhs": rhs, "form": form, "confidence": 1.0} for lhs, rhs, form in rules]
    rs.import_(pa.Table.from_pylist(rows), model="m", recount="shop")
    rs.report("m", output=path)

    with open_page(browser, path) as page:
        assert page.locator("[data-kind=together] .sentence").all_inner_texts() == [
            "100% of baskets with b also have a."
        ]
        expect(page.locator("section:has([data-kind=seldom]) h2")).to_have_text("Seldom together")
        page.click("nav >> text='Rules'")
        assert [row[:2] for row in get_rows(page)] == [["b", "a"]]
        page.click("nav >> text=Negative rules")
        assert page.locator("#negative-rules .sentence").all_inner_texts() == [
            "0 of the baskets with b have c, against 5 expected by chance.",
            "1 of the baskets with c have a, against 5.5 expected by chance.",
            "100% of baskets without all of a and b have c.",
            "Only 0% of baskets without c do not have b.",
            "100% of baskets without a do not have b.",
        ]
        page.select_option("#kind", label="Seldom together")
        assert [row[1:] for row in get_rows(page, "negative-rules")] == [["0", "5"], ["1", "5.5"]]
        assert get_summary(page, "negative-rules") == "2 of 2 rules."
        page.select_option("#kind", label="Bought when the other is missing")
        page.click("#negative-rules .action button")
        assert page.locator("#counts th").all_inner_texts() == ["c", "no c", "not all of a + b", "a + b"]
        assert page.locator("#counts b").all_inner_texts() == ["10", "0", "0", "10"]
        expect(page.locator("#details dl")).to_contain_text("Conviction∞")


def test_a_model_mined_on_a_sample_shows_estimates_for_the_population(rs, browser, path):
    # The sample has all 10 baskets with t, and 10 of the other 90.
    counts = {"n_both": 6, "n_lhs": 8, "n_rhs": 10, "n_baskets": 20}
    target_counts = {"n_both_target": 6, "n_lhs_target": 6, "n_rhs_target": 10, "n_baskets_target": 10}
    rule = {"lhs": "a", "rhs": "t", "confidence": 0.25, "target": "t", "rest_weight": 9, **counts, **target_counts}
    rs.import_(pa.Table.from_pylist([rule]), model="m")
    rs.report("m", output=path)

    with open_page(browser, path) as page:
        expect(page.locator("main > .notice")).to_contain_text("estimates for the whole population")
        page.click(".card")
        expect(page.locator("#details .evidence")).to_have_text("2.5× the usual 10% · about 6 of 24 baskets")
        expect(page.locator("#counts caption")).to_contain_text("Estimated baskets")
        assert page.locator("#counts b").all_inner_texts() == ["6", "18", "4", "72"]
        expect(page.locator("#details dl")).to_contain_text("Seen in the sample6")


def test_sequential_rules_are_worded_as_later_purchases(duckdb_workspace, browser, path):
    visits = [(0, "printer"), (3, "ink"), (9, "ink")]
    lines = [(f"c{n}", f"c{n}-{offset}", item, get_day(n + offset)) for n in range(4) for offset, item in visits]
    lines += [(f"d{n}", f"d{n}", "paper", get_day(n)) for n in (*range(8), 60)]
    load_lines(duckdb_workspace, "customer basket item time", lines)
    duckdb_workspace.mine("shop", model="m", min_count=2, sequence_window="1w")
    duckdb_workspace.report("m", output=path)

    with open_page(browser, path, "#product=ink") as page:
        assert get_summary(page, "right-rules") == "2 of 2 rules."
        sentences = []
        for button in page.locator("#right-rules .action button").all():
            button.click()
            sentences.append(page.inner_text("#details .sentence"))
            page.go_back()
        assert sentences == [
            "100% of baskets with printer were followed by the same customer buying ink on a later day within 7 days.",
            "50% of baskets with ink were followed by the same customer buying ink again on a later day within 7 days.",
        ]
        page.fill("#search", "ink")
        assert get_summary(page) == "2 of 2 rules with ink."


def test_an_attribute_is_worded_as_a_group_of_customers(duckdb_workspace, browser, path):
    purchases = [("France", "wine")] * 4 + [("France", "tea")] + [("UK", "tea")] * 5
    lines = [{"customer": n, "country": country, "item": item} for n, (country, item) in enumerate(purchases)]
    duckdb_workspace.load(
        pa.Table.from_pylist(lines), name="shop", customer="customer", item="item", attribute="country"
    )
    duckdb_workspace.mine("shop", model="m", min_count=2, by="customer")
    duckdb_workspace.report("m", output=path)

    with open_page(browser, path) as page:
        assert "80% of customers in the group country: France bought wine." in (
            page.locator(".card .sentence").all_inner_texts()
        )
        page.click(".node >> text=country: France")
        expect(page.locator("#product-facts")).to_have_text("A group of customers · 5 customers")
        expect(page.locator("#product-right")).to_be_hidden()
