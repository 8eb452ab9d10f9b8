"""Search, navigation, export, keyboard access and layout of a report, in headless Chromium."""

import csv
from itertools import combinations

import pytest
from playwright.sync_api import expect

import rulescore
from tests.support.browser import open_page
from tests.support.helpers import generate_baskets, load_lines, mine_baskets, parse_baskets
from tests.support.report import get_bounding_boxes, get_rows, get_summary, read_data

pytestmark = pytest.mark.usefixtures("shared_duckdb_instance")

LABELS = {
    "a": "Crème fraîche",
    "b": "Baker's bread",
    "c": "Red bag",
    "d": "Mug",
    "e": "Mug",
    "f": "Red figs",
    "g": "Gin bag",
    "h": "Red bag large",
}
MARKUP_NAMES = [
    *("<b>", "</script>", "<!--<script>", "{x'}", "=1+1", "{{", "007", "&amp;"),
    *('a,"b"', "<img src=x>", "Infinity", "é😀#&"),
]


@pytest.fixture(scope="module")
def shop_report(tmp_path_factory):
    """A report with 15 positive and 2 negative rules."""
    baskets = parse_baskets("12×ab 3×a 5×b 6×cd 2×cde 4×c 3×fg 1×f 4×g 2×hg 2×bc")
    lines = [(number, f"SKU-{item}", LABELS[item]) for number, items in enumerate(baskets) for item in items]
    path = tmp_path_factory.mktemp("report") / "shop.html"
    with rulescore.connect(":memory:") as rs:
        load_lines(rs, "basket item label", lines)
        rs.mine("shop", model="m", min_count=2)
        assert rs.report("m", output=path).notes == [f'Wrote {path}: 17 rules of model "m".']
    return path


def download_csv(page, list_id="rules"):
    with page.expect_download() as download:
        page.click(f"#{list_id} .download")
    with download.value.path().open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_search_matches_one_product_or_a_rule_id(browser, shop_report):
    rule_ids = {(rule["lhs"], rule["rhs"]): rule["rule_id"] for rule in read_data(shop_report)["rules"]}

    def search_left_sides(query):
        page.fill("#search", query)
        return {row[0] for row in get_rows(page)}

    with open_page(browser, shop_report) as page:
        # "Red figs → Gin bag" has both words, but in different products.
        assert search_left_sides("bag red") >= {"Red bag", "Red bag large"}
        assert "Red figs" not in search_left_sides("bag red")
        assert get_summary(page) == "9 of 15 rules found for “bag red”. See 2 negative rules"
        assert "Red bag large" not in search_left_sides("RED  BAG")
        assert get_summary(page) == "7 of 7 rules with Red bag. See 2 negative rules"
        assert page.locator("#rules-view .suggestions a").all_inner_texts() == ["Red bag", "Red bag large"]
        for query in ("BAKER\u2019S", "creme", "sku-a", "bread + crème"):
            assert search_left_sides(query) == {"Baker's bread", "Crème fraîche"}
        for prefix in ("", "#", "rule "):
            assert search_left_sides(f"{prefix}{rule_ids[('SKU-f',), 'SKU-g']}") == {"Red figs"}
        assert not search_left_sides("nothing")
        assert get_summary(page) == "0 of 15 rules found for “nothing”."

        assert not search_left_sides(str(rule_ids[("SKU-c",), "SKU-b"]))
        page.click("text=See 1 negative rule")
        assert get_rows(page, "negative-rules")[0][1:] == ["2", "6"]


def test_the_url_keeps_the_state_and_back_restores_it(browser, shop_report):
    with open_page(browser, shop_report) as page:
        page.locator("#search").press_sequentially("mug")
        page.click("#rules th >> text=Lift")
        sorted_rows = get_rows(page)
        lifts = [float(row[3].removesuffix("×")) for row in sorted_rows]
        assert lifts == sorted(lifts, reverse=True) != sorted(lifts)
        page.locator("#rules a", has_text="Mug (SKU-e)").first.click()
        page.locator("#left-rules .action button").first.click()
        sentence = page.inner_text("#details .sentence")

        with open_page(browser, shop_report, "#" + page.url.partition("#")[2]) as shared_page:
            expect(shared_page.locator("#details .sentence")).to_have_text(sentence)
            shared_page.click("#close")
            expect(shared_page.locator("#product-name")).to_have_text("Mug (SKU-e)")
            assert get_summary(shared_page, "left-rules") == "4 of 4 rules."
            assert get_summary(shared_page, "right-rules") == "3 of 3 rules."
            assert all("Mug (SKU-e)" in row[0] for row in get_rows(shared_page, "left-rules"))
            assert {row[1] for row in get_rows(shared_page, "right-rules")} == {"Mug (SKU-e)"}
            shared_page.click("nav >> text='Rules'")
            assert get_rows(shared_page) == sorted_rows

        page.go_back()
        expect(page.locator("#details")).to_be_hidden()
        page.go_back()
        expect(page.locator("#rules")).to_be_visible()
        assert get_rows(page) == sorted_rows
        page.go_back()
        expect(page.locator("#rules [aria-sort]")).to_have_count(0)
        page.go_back()
        expect(page.locator("#overview-view")).to_be_visible()
        expect(page.locator("#search")).to_have_value("")

    with open_page(browser, shop_report, "#view=rules&rules.page=99&rules.sort=x&rule=x&kind=x") as page:
        expect(page.locator("#rules .pager span")).to_have_text("Page 2 of 2")


def test_the_whole_filtered_list_is_downloaded_and_printed(browser, shop_report):
    with open_page(browser, shop_report, "#view=rules&rules.sort=-confidence") as page:
        assert len(get_rows(page)) == 12
        page.evaluate(
            "addEventListener('beforeprint', () => (window.printed = document.querySelector('tbody').rows.length))"
        )
        assert page.pdf().startswith(b"%PDF")
        assert (page.evaluate("printed"), len(get_rows(page))) == (15, 12)
        confidences = [float(row["confidence"]) for row in download_csv(page)]
        assert len(confidences) == 15
        assert confidences == sorted(confidences, reverse=True)

        page.fill("#search", "crème")
        first_row, _ = download_csv(page)
        assert list(first_row.values())[1:] == [
            *("Bought together", "Crème fraîche", "Baker's bread", "SKU-a", "SKU-b"),
            *("0.8", "1.85263", "0.272727", "12", "6.48"),
        ]


def test_the_keyboard_reaches_everything_and_keeps_its_focus(browser, shop_report):
    def press_tab_until(selector):
        for _ in range(80):
            page.keyboard.press("Tab")
            if page.locator(f"{selector}:focus").count():
                return
        pytest.fail(f"Tab does not reach {selector}")

    with open_page(browser, shop_report) as page:
        page.keyboard.press("Tab")
        expect(page.locator("#search")).to_be_focused()
        press_tab_until("#graph svg a")
        page.keyboard.press("Enter")
        expect(page.locator("#details")).to_be_visible()
        page.keyboard.press("Escape")
        page.wait_for_function("() => !location.hash.includes('rule=')")
        page.press("nav >> text='Rules'", "Enter")

        press_tab_until("#rules .action button")
        expect(page.locator(":focus")).to_have_css("outline-style", "solid")
        page.keyboard.press("Space")
        expect(page.locator("#details .sentence")).to_contain_text("80% of baskets with Crème fraîche")
        page.keyboard.press("Escape")
        page.wait_for_function("() => !location.hash.includes('rule=')")
        expect(page.locator("#rules .action button").first).to_be_focused()

        press_tab_until("#rules .next")
        page.keyboard.press("Space")
        assert len(get_rows(page)) == 3
        expect(page.locator("#rules .next")).to_be_focused()

        press_tab_until("#zoom-in")
        page.keyboard.press("Space")
        zoomed_ticks = page.inner_text("#y-ticks")
        press_tab_until("#scatter-canvas")
        page.keyboard.press("ArrowUp")
        assert page.inner_text("#y-ticks") != zoomed_ticks
        page.keyboard.press("Enter")
        page.keyboard.press("Tab")
        expect(page.locator("#selected-rule .card")).to_be_focused()


def test_the_scatter_plot_zooms_with_ticks_and_resets(browser, shop_report):
    def get_ticks():
        return [page.locator(f"#{axis}-ticks span").all_inner_texts() for axis in "xy"]

    with open_page(browser, shop_report, "#q=crème") as page:
        canvas = page.locator("#scatter-canvas")
        canvas.scroll_into_view_if_needed()
        initial_ticks, box = get_ticks(), canvas.bounding_box()
        # Crème fraîche → bread has the highest support, at the padded right edge, and a confidence of 0.8.
        point = {"x": box["width"] * 0.965, "y": box["height"] * (1 - 0.8 / 1.04)}
        canvas.click(position=point)
        expect(page.locator("#selected-rule")).to_contain_text("80% of baskets with Crème fraîche")

        for reset in (lambda: page.click("#zoom-reset"), lambda: canvas.dblclick(position=point)):
            for _ in range(3):
                canvas.drag_to(canvas, source_position={"x": 300, "y": 100}, target_position={"x": 380, "y": 160})
                assert get_ticks() != initial_ticks
                assert all(len(set(ticks)) == len(ticks) >= 2 for ticks in get_ticks())
            reset()
            assert get_ticks() == initial_ticks
        expect(page.locator("#details")).to_be_hidden()


def test_markup_and_formulas_stay_text(rs, browser, path):
    pairs = list(zip(MARKUP_NAMES[::2], MARKUP_NAMES[1::2], strict=True))
    baskets = [*(list(pair) for pair in pairs for _ in range(3)), *([item] for item in MARKUP_NAMES)]
    mine_baskets(rs, baskets, model="<i>{{m}}")
    rs.score("<i>{{m}}")
    rs.report("<i>{{m}}", output=path)

    with open_page(browser, path) as page:
        assert page.title() == "What sells together: <i>{{m}}"
        for selector in (".card .item", ".node"):
            assert sorted(page.locator(selector).all_text_contents()) == sorted(MARKUP_NAMES)
        assert page.locator("#most-offered .item").all_text_contents() == sorted(MARKUP_NAMES)[:10]
        tooltips = {text.rpartition(":")[0] for text in page.locator("#graph title").all_text_contents()}
        assert {frozenset(text.split(" → ")) for text in tooltips} == set(map(frozenset, pairs))
        for selector, name in (("#most-offered a", "&amp;"), (".node", "é😀#&")):
            page.locator(selector, has_text=name).click()
            expect(page.locator("#product-name")).to_have_text(name)
            assert get_rows(page, "left-rules")[0][0] == name
            page.go_back()

        page.click("nav >> text='Rules'")
        assert sorted(row[0] for row in get_rows(page)) == sorted(MARKUP_NAMES)
        escaped_names = {"=1+1": "'=1+1", "007": "'007"}
        assert {row["right_code"] for row in download_csv(page)} == {escaped_names.get(n, n) for n in MARKUP_NAMES}
        page.locator("#rules tbody tr", has_text="</script>").first.locator("button").click()
        assert set(page.locator("#counts th").all_text_contents()) == {"</script>", "no </script>", "<b>", "no <b>"}
        assert page.locator("img").count() == 0


def test_the_content_security_policy_blocks_other_scripts(browser, shop_report):
    (shop_report.parent / "other.js").write_text("window.hasRun = true")
    add_script = """(properties) => new Promise((resolve) => {
        addEventListener("securitypolicyviolation", (event) => resolve(event.effectiveDirective), {once: true});
        document.body.append(Object.assign(document.createElement("script"), properties));
        setTimeout(resolve, 5000);
    })"""

    with browser.new_page() as page:
        page.goto(shop_report.as_uri())
        assert page.get_attribute("meta[http-equiv]", "content").startswith("default-src 'none';")
        for properties in ({"src": "other.js"}, {"text": "window.hasRun = true"}):
            assert page.evaluate(add_script, properties) == "script-src-elem"
        assert page.evaluate("window.hasRun") is None


def test_every_view_fits_a_phone(duckdb_workspace, browser, path):
    labels = {f"i{number}": f"{number} {'W' * 150 if number % 3 else 'very long name ' * 20}" for number in range(50)}
    baskets = generate_baskets(5, 400, 50, longest=5)
    lines = [(number, item, labels[item]) for number, items in enumerate(baskets) for item in items]
    load_lines(duckdb_workspace, "basket item label", lines)
    duckdb_workspace.mine("shop", model="m", min_count=2, max_len=3)
    duckdb_workspace.score("m")
    duckdb_workspace.report("m", output=path)
    assert max(len(item["name"]) for item in read_data(path)["items"]) == 200
    get_minimum_font_size = """() => Math.min(...[...document.querySelectorAll("body *")]
        .filter((element) => element.checkVisibility())
        .map((element) => parseFloat(getComputedStyle(element).fontSize)))"""

    with open_page(browser, path, width=390, height=720) as page:
        assert page.locator("header").bounding_box()["height"] <= 0.2 * 720
        nodes = get_bounding_boxes(page, ".node")
        assert len(nodes) > 25
        for a, b in combinations(nodes, 2):
            assert abs(a["x"] - b["x"]) >= a["width"] or a["bottom"] <= b["top"] or b["bottom"] <= a["top"]

        for fragment in ("#view=overview", "#view=negative", "#product=i1", "#view=rules"):
            page.goto(path.as_uri() + fragment)
            assert page.evaluate("document.documentElement.scrollWidth") == 390
            assert all(box["left"] >= 0 and box["right"] <= 390 for box in get_bounding_boxes(page, "th, td, .node"))
            assert page.evaluate(get_minimum_font_size) >= 12

        page.locator("#rules tbody tr").last.scroll_into_view_if_needed()
        page.click("#rules .next")
        expect(page.locator("#rules tbody tr").first).to_be_in_viewport()
        expect(page.locator("#rules .next")).to_be_in_viewport()
