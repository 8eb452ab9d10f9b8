"""Hierarchies that list each child's parent."""

import pytest

from rulescore.errors import RulescoreError
from tests.support.loaded import get_notes, write_file


def test_parent_links_become_levels(rs, tmp_path):
    def load_groups(text):
        purchases = {"basket": [1, 1, 1], "item": ["tea", "bread", "sausage"]}
        hierarchy = write_file(tmp_path, text)
        result = rs.load(purchases, name="shop", basket="basket", item="item", hierarchy=hierarchy)
        groups = rs.sql("select item, level, path from rulescore.dataset_groups where item in ('tea', 'bread')")
        return get_notes(result), sorted(tuple(row.values()) for row in groups.table.to_pylist())

    notes, groups = load_groups("item,parent\ntea,drinks\ndrinks,food\nbread,food\nfood,food\n")
    assert groups == [("bread", 2, "food"), ("tea", 1, "food > drinks"), ("tea", 2, "food")]
    assert "parent (1 group) → parent_2 (1 group)" in notes
    _, groups = load_groups("item,category\ntea,drinks\nbread,sausage\nsausage,meat\n")
    assert groups == [("bread", 1, "sausage"), ("tea", 1, "drinks")]
    for text, message in {
        "item,parent\ntea,drinks\ndrinks,food\nfood,drinks\n": '"drinks" is its own ancestor',
        "item,parent\ntea,drinks\ndrinks,food\ndrinks,gifts\n": 'both "food" and "gifts"',
    }.items():
        with pytest.raises(RulescoreError, match=message):
            load_groups(text)
