"""Read a PMML association model as a stream, into the shape of a table of rules."""

import re
from pathlib import Path
from xml.sax import SAXParseException
from xml.sax.handler import ContentHandler
from xml.sax.xmlreader import AttributesImpl

import pyarrow as pa
lazy from defusedxml import DefusedXmlException, sax

from rulescore.db.engine import BATCH_ROWS
from rulescore.db.runner import Runner
from rulescore.db.templates import Sql
from rulescore.errors import RulescoreError
from rulescore.exchange.parsing import build_rule_limit_error
from rulescore.exchange.settings import NUMBER_SETTINGS, SETTINGS
from rulescore.exchange.tables import NUMBER_ROLES, RuleTable
from rulescore.files.text import open_decompressed
from rulescore.options.exchange import Import

EXTENDER = "rulescore"
"""Marks the Extension elements that carry what PMML cannot represent."""
RULE_NUMBERS = tuple(name for name in NUMBER_ROLES if name not in SETTINGS)
ITEM_EXTENSIONS = ("level", "n", "n_target", "mean_value", "attribute", "base_weight", "repeat_logit")
ATTRIBUTES = {
    "Item": ("id", "value", "field", "category", "mappedValue", *ITEM_EXTENSIONS),
    "Member": ("owner", "value"),
    "Itemset": ("id", "support"),
    "ItemRef": ("owner", "itemRef"),
    "AssociationRule": ("antecedent", "consequent", "affinity", "form", "redundant", *RULE_NUMBERS),
}
"""The elements that are read, each into a table with these columns."""


class ElementBuffer:
    """The attributes of one kind of element, converted to Arrow in batches."""

    def __init__(self, names: tuple[str, ...]) -> None:
        self.schema = pa.schema([(name, pa.string()) for name in names])
        self.row_count = 0
        self._rows: list[dict[str, str]] = []
        self._batches: list[pa.RecordBatch] = []

    def add_row(self, row: dict[str, str]) -> None:
        if len(self._rows) == BATCH_ROWS:
            self._flush_rows()
        self._rows.append(row)
        self.row_count += 1

    def open_reader(self) -> pa.RecordBatchReader:
        self._flush_rows()
        return pa.RecordBatchReader.from_batches(self.schema, self._batches)

    def _flush_rows(self) -> None:
        self._batches.append(pa.RecordBatch.from_struct_array(pa.array(self._rows, pa.struct(self.schema))))
        self._rows = []


class Collector(ContentHandler):
    """Collects the one AssociationModel. Each of our extensions is one more attribute of its parent."""

    def __init__(self, source_name: str, max_rules: int) -> None:
        super().__init__()
        self.buffers = {tag: ElementBuffer(names) for tag, names in ATTRIBUTES.items()}
        self.model: dict[str, str] | None = None
        self._source_name, self._max_rules = source_name, max_rules
        self._stack: list[dict[str, str] | None] = [None]
        """For each open element, the row that it adds to. None outside the model and in others' extensions."""

    def startElement(self, name: str, attrs: AttributesImpl) -> None:
        tag, row = name.rpartition(":")[2], self._stack[-1]
        if tag == "AssociationModel":
            if self.model is not None:
                raise RulescoreError(
                    f"{self._source_name} holds several association models. Put each in a file of its own."
                )
            if attrs.get("isScorable", "").strip() in ("false", "0"):
                raise RulescoreError(
                    f'{self._source_name} has isScorable="false": its producer says that the model must not score. '
                    "Export a scorable model, or remove that attribute."
                )
            row = self.model = {}
        elif row is None:
            pass
        elif tag in self.buffers:
            row = {**dict(attrs.items()), "owner": row.get("id", "")}
            self.buffers[tag].add_row(row)
            if self.buffers["AssociationRule"].row_count > self._max_rules:
                raise build_rule_limit_error(self._source_name, self._max_rules)
        elif tag != "Extension" or attrs.get("extender") != EXTENDER:
            row = None
        elif attrs.get("name") == "member":
            self.buffers["Member"].add_row({"owner": row.get("id", ""), "value": attrs.get("value", "")})
        else:
            row[attrs.get("name", "")] = attrs.get("value", "")
        self._stack.append(row)

    def endElement(self, name: str) -> None:
        self._stack.pop()


def is_pmml(path: Path, name: str) -> bool:
    """Detect XML by the file's name, or else by its first bytes."""
    if re.search(r"[.](pmml|xml)([.]gz)?$", name.lower()):
        return True
    with open_decompressed(path, name) as stream:
        start = stream.read(200).replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")
    return start.startswith((b"<?xml", b"<PMML", b"<!"))


def read_pmml(db: Runner, path: Path, name: str, options: Import) -> RuleTable:
    collector = _parse_document(path, name, options.max_rules)
    if collector.model is None:
        raise RulescoreError(f"{name} holds no AssociationModel, which is the only kind of PMML that has rules.")
    tables = {tag: db.ingest(buffer.open_reader(), tag.lower()) for tag, buffer in collector.buffers.items()}
    items = db.materialize_step("exchange/pmml:name_items", **tables)
    for invalid in db.fetch_rows("exchange/pmml:find_invalid_reference", items=items, **tables):
        raise RulescoreError(f'{name} is not valid PMML: {invalid.problem} "{invalid.id or ""}".')
    settings = {setting: collector.model.get(setting) for setting in SETTINGS}
    members = db.render_subquery("exchange/pmml:select_members", items=items, **tables)
    return RuleTable(
        name,
        db.materialize_step(
            "exchange/pmml:join_rules",
            items=items,
            basket_count=settings["n_baskets"],
            target_count=settings["n_baskets_target"],
            **tables,
        ),
        items=db.render_subquery("exchange/pmml:select_items", items=items),
        members=members if tables["Member"].row_count else None,
        settings=db.render_subquery(
            "exchange/pmml:select_settings", settings=settings, numbers=list(map(Sql, NUMBER_SETTINGS))
        ),
    )


def _parse_document(path: Path, name: str, max_rules: int) -> Collector:
    collector = Collector(name, max_rules)
    try:
        with open_decompressed(path, name) as stream:
            sax.parse(stream, collector)
    except DefusedXmlException:
        raise RulescoreError(f"{name} declares XML entities, which are never expanded. Remove its DOCTYPE.") from None
    except SAXParseException as error:
        raise RulescoreError(f"{name} is not valid XML: {error.getMessage()}, line {error.getLineNumber()}.") from None
    except (LookupError, ValueError) as error:
        raise RulescoreError(f"Cannot read {name}: {error}. Save it as UTF-8.") from None
    return collector
