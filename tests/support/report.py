"""Read a report, from its file or from a Playwright page."""

import gzip
import json
import re
from base64 import b64decode
from html import unescape


def read_data(path):
    """Return the embedded data, with tables as lists of dicts and each rule's sides as item keys."""
    encoded = re.search(r'type="application/gzip">(.*?)</script>', path.read_text("utf-8"))[1]
    data = json.loads(gzip.decompress(b64decode(encoded)))
    for table in ("rules", "items", "edges", "omitted_cells"):
        data[table] = [dict(zip(data[table], row, strict=True)) for row in zip(*data[table].values(), strict=True)]
    data["keys"] = keys = {item["item_id"]: item["item"] for item in data["items"]}
    for rule in data["rules"]:
        rule["lhs"], rule["rhs"] = tuple(keys[item_id] for item_id in rule["lhs"] or ()), keys[rule["rhs"]]
    return data


def read_static_text(path):
    """Return the text that the page has before its script runs."""
    body = path.read_text("utf-8").partition("<body>")[2].partition("<script")[0]
    return " ".join(unescape(re.sub("<[^>]+>", " ", body)).split())


def get_rows(page, list_id="rules"):
    """Return the cell texts of a rule list's visible rows, without the Details button."""
    script = "(rows) => rows.map((row) => [...row.cells].slice(0, -1).map((cell) => cell.textContent))"
    return page.locator(f"#{list_id} tbody tr").evaluate_all(script)


def get_summary(page, list_id="rules"):
    return page.inner_text(f"#{list_id} .summary")


def get_bounding_boxes(page, selector):
    return page.locator(selector).evaluate_all("(all) => all.map((each) => each.getBoundingClientRect().toJSON())")
