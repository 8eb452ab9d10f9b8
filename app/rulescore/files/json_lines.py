"""JSON Lines, or one JSON array of objects. Values are read as text, so that no type is inferred."""

import re

from rulescore.db.runner import Runner
from rulescore.errors import RulescoreError
from rulescore.files.source import TextSource
from rulescore.files.text import TextFile


def is_json(head: str) -> bool:
    return bool(re.match(r'\s*(\[\s*)?\{\s*"(?:[^"\\]|\\.)*"\s*:', head))


class JsonLines(TextSource):
    def __init__(self, db: Runner, text: TextFile) -> None:
        super().__init__(db, text, db.render_subquery("files/readers:read_json_objects", **text.scan_values))
        keys = db.fetch_rows("catalog:select_all", relation=self.copy_step("files/readers:list_json_keys"))
        names = [row.key for row in keys if row.key]
        if len({name.lower() for name in names}) < len(names):
            raise RulescoreError(f"{self.name} has keys that differ only by letter case. Spell each one way.")
        if names:
            self.relation = db.render_subquery("files/readers:read_json", names=names, **text.scan_values)

    def locate_row(self, row_index: int) -> str:
        return f"{self.name}, record {row_index + 1:,}"
