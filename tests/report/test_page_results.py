"""The section "Does this work?": the stored backtest and the campaign result."""

import json
import re
from collections import Counter
from datetime import datetime

import pytest

from rulescore.evaluation.backtest import BEST_SELLERS, PERSONAL_FREQUENCY, RULES, Backtest, Comparison, MethodResult
from rulescore.evaluation.intervals import Estimate
from tests.support.browser import open_page
from tests.support.helpers import load_lines, mine_baskets
from tests.support.report import read_static_text
from tests.support.stores import generate_store

pytestmark = pytest.mark.usefixtures("shared_duckdb_instance")


def create_comparison(includes_repeats, chosen_method, hit_rates):
    estimates = {method: Estimate(rate, rate - 0.03, rate + 0.03) for method, rate in hit_rates.items()}
    methods = tuple(MethodResult(method, estimate, estimate) for method, estimate in estimates.items())
    return Comparison(includes_repeats, 1000, methods, chosen_method, ())


def test_the_verdict_follows_the_gap_to_the_best_baseline(duckdb_workspace, path):
    mine_baskets(duckdb_workspace, "3×ab 2×c", model="my model")

    def render_backtest(*comparisons):
        backtest = Backtest(datetime(2024, 3, 1), 28, 1000, 5, comparisons)
        duckdb_workspace.sql(f"update rulescore.stored_versions set backtest = '{backtest.serialize()}'")
        duckdb_workspace.report("my model", output=path)
        return read_static_text(path)

    duckdb_workspace.report("my model", output=path)
    assert "has no backtest" in read_static_text(path)
    assert "rulescore tune shop --model 'my model-tuned'" in read_static_text(path)

    text = render_backtest(
        create_comparison(False, RULES, {RULES: 0.4, BEST_SELLERS: 0.3}),
        create_comparison(True, RULES, {RULES: 0.7, BEST_SELLERS: 0.4, PERSONAL_FREQUENCY: 0.68}),
    )
    assert "right for 40.0% of the customers who bought something new to them, against" in text
    assert "against 30.0% for best sellers. That is a clear lead." in text
    assert "against 68.0% for what each customer buys most. The gap is small enough to be luck." in text
    assert "before 1 March 2024, and chose 5 offers" in text

    text = render_backtest(create_comparison(False, BEST_SELLERS, {RULES: 0.2, BEST_SELLERS: 0.3}))
    assert "so this model offers best sellers instead." in text


def test_a_campaign_result_appears_once_there_are_later_purchases(rs, browser, path):
    columns, start, end = "customer item value time", datetime(2024, 1, 1), datetime(2024, 1, 9)
    lines = [(f"c{number}", "a", 1.0, start) for number in range(100)]
    load_lines(rs, columns, [*lines, *((f"c{number}", "b", 5.0, start) for number in range(20))])
    rs.mine("shop", model="m", min_count=2)
    rs.score("m", control=0.5)
    rs.report("m", output=path)
    assert "Did the campaign" not in read_static_text(path)

    treatment, control = (
        [row["customer"] for row in rs.sql(f"select customer from scores where arm = '{arm}'")]
        for arm in ("treatment", "control")
    )
    load_lines(rs, columns, [(customer, "b", 5.0, end) for customer in treatment[:20] + control[:2]], append=True)
    rs.report("m", output=path)

    treatment_rate, control_rate = 20 / len(treatment), 2 / len(control)
    with open_page(browser, path, width=390) as page:
        assert page.inner_text("#campaign .verdict").startswith(
            f"Yes. Of every 100 customers who got offers, {100 * (treatment_rate - control_rate):.1f} more bought"
        )
        assert page.locator("#campaign .value b").all_inner_texts()[:2] == [
            f"{treatment_rate:.1%}",
            f"{control_rate:.1%}",
        ]
        text = page.inner_text("#campaign")
        assert f"{len(treatment)} customers got offers. Another {len(control)}," in text
        assert f"{5 * treatment_rate:.2f} with offers, {5 * control_rate:.2f} held back: clearly more." in text
        assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_a_tuned_model_leads_with_its_backtest_and_counts_repeat_offers(duckdb_workspace, browser, path):
    rs = duckdb_workspace
    load_lines(rs, "customer basket item time", generate_store(1, 200, 6, 120))
    rs.tune("shop", model="m")
    rs.score("m", include_owned=True)
    rs.report("m", output=path)

    [row] = rs.sql("select backtest from rulescore.stored_versions")
    comparisons = json.loads(row["backtest"])["comparisons"]
    source_counts = Counter(row["source"] for row in rs.sql("select source from scores"))
    assert source_counts["repeat"] > 0
    with open_page(browser, path) as page:
        assert page.locator("#hit-rates .value b").all_inner_texts() == [
            f"{method['hit_rate']['value']:.1%}" for comparison in comparisons for method in comparison["methods"]
        ]
        assert page.locator("#calibration tr").count() == 1 + len(comparisons[0]["calibration"]) == 11
        assert page.locator("#sources .value small").all_inner_texts() == [
            f"({source_counts[source]:,})" for source in ("rule", "repeat", "popular")
        ]
        assert re.fullmatch(r"\S+ of customers who bought i\d+ also bought i\d+\.", page.inner_text(".card .sentence"))
