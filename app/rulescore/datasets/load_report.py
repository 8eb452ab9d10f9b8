"""Refuse a load whose data is probably misread, and otherwise report what it did."""

from collections.abc import Iterator

from rulescore.datasets.contents import DatasetStatistics
from rulescore.datasets.keys import KeyMapper
from rulescore.datasets.normalization import RETURN_CAUSE, Normalized
from rulescore.errors import RulescoreError, format_count
from rulescore.files.type_inference import format_cell
from rulescore.options.datasets import Load
from rulescore.results import Result

MISSING_VALUES = ("null", "na", "n/a", "#n/a", "nan", "none", "<na>")
GUEST_KEYS = ("0", "0.0", "-1", "-", "guest", "anonymous", "unknown", "00000000-0000-0000-0000-000000000000")
MINIMUM_GUEST_BASKETS = 3
MINIMUM_GUEST_LINES = 10


def refuse_doubtful_load(
    options: Load, normalized: Normalized, statistics: DatasetStatistics, filtered_count: int
) -> None:
    db, lines, keys = normalized.db, normalized.revision.all_lines, normalized.keys
    if not statistics.n_lines:
        causes = "".join(f"\n{note}" for note in _describe_causes(normalized, filtered_count))
        raise RulescoreError(f"There are no purchases to load{'.' + causes if causes else ': the source has no rows.'}")
    is_basket_file = options.layout == "baskets" and isinstance(options.files[0], str)
    if is_basket_file and options.skip is None and not normalized.is_append:
        for basket in db.fetch_rows("datasets/load:find_title_basket", lines=lines, keys=keys, statistics=statistics):
            raise RulescoreError(
                f"The first line looks like a title or a header: no other basket has any of it, such as "
                f"{format_cell(basket.item)}.\nGive --skip with the number of lines above the baskets, "
                "or --skip 0 if it is a basket.",
                option="skip",
            )
    if options.customer and "none" not in options.guest:
        _refuse_guest(normalized)


def describe_dataset(name: str, statistics: DatasetStatistics) -> Result:
    sizes = statistics.figures | {"items": statistics.n_items}
    note = f'Dataset "{name}": {", ".join(format_count(count, unit[:-1]) for unit, count in sizes.items())}.'
    changes = dict.fromkeys(("added", "set_aside", "returns", "corrected", "cancelled"), 0)
    return Result(summary={"dataset": name, **sizes, **changes}, notes=[note])


def build_report(
    options: Load, normalized: Normalized, statistics: DatasetStatistics, mapper: KeyMapper, filtered_count: int
) -> Result:
    result, revision = describe_dataset(options.name, statistics), normalized.revision
    return_count = normalized.causes.get(RETURN_CAUSE, 0)
    result.summary |= {
        "added": revision.added_count,
        "set_aside": sum(_count_set_aside(normalized, filtered_count).values()),
        "returns": return_count,
        "corrected": revision.corrected_count,
        "cancelled": revision.cancelled_count,
    }
    if normalized.is_append:
        result.notes.append(f"Added {format_count(revision.added_count, 'line')}.")
    for verb, count in (("Corrected", revision.corrected_count), ("Cancelled", revision.cancelled_count)):
        result.notes += [f"{verb} {format_count(count, 'stored line')}."] * bool(count)
    result.notes += [f"Kept {format_count(return_count, 'return')}."] * bool(return_count)
    result.notes += _describe_causes(normalized, filtered_count)
    result.notes += [*_describe_baskets(options, normalized), *_describe_keys(normalized, mapper)]
    return result


def _refuse_guest(normalized: Normalized) -> None:
    """A placeholder with far more baskets than any other customer is the shop's key for guests."""
    db, has_baskets = normalized.db, bool(normalized.columns.keys() & {"basket", "bought_at"})
    placeholders = db.fetch_rows(
        "datasets/load:find_placeholders", keys=normalized.keys["customer"], placeholders=GUEST_KEYS + MISSING_VALUES
    )
    if not placeholders:
        return
    keys = {row.id: row.key for row in placeholders}
    for guest in db.fetch_rows(
        "datasets/load:find_guest",
        lines=normalized.revision.all_lines,
        ids=list(keys),
        has_baskets=has_baskets,
        minimum_size=MINIMUM_GUEST_BASKETS if has_baskets else MINIMUM_GUEST_LINES,
    ):
        key = keys[guest.customer_id]
        raise RulescoreError(
            f'Customer "{key}" has {format_count(guest.size, "basket" if has_baskets else "line")}, over twice as many '
            f"as any other. If that key marks guest orders, load {'all files again ' * normalized.is_append}"
            f"with --guest {key}. If it is a real customer, give --guest none.",
            option="guest",
            value=key,
        )


def _count_set_aside(normalized: Normalized, filtered_count: int) -> dict[str, int]:
    revision = normalized.revision
    counts = {"left out by --where": filtered_count}
    counts |= {cause: count for cause, count in normalized.causes.items() if cause and cause != RETURN_CAUSE}
    stored_count = revision.added_count + revision.corrected_count
    counts["a repeat of another line"] = normalized.causes.get(None, 0) - stored_count
    return {cause: count for cause, count in counts.items() if count > 0}


def _describe_causes(normalized: Normalized, filtered_count: int) -> list[str]:
    counts = _count_set_aside(normalized, filtered_count)
    has_sums = bool(normalized.columns.keys() & {"quantity", "value"})
    return [
        f"Set aside {format_count(count, 'line')}: {cause}."
        + " Within a file, their quantities and values are added to it." * (has_sums and cause.startswith("a repeat"))
        for cause, count in counts.items()
    ]


def _describe_baskets(options: Load, normalized: Normalized) -> Iterator[str]:
    if normalized.anonymous_count:
        yield (
            f"Without a customer: {format_count(normalized.anonymous_count, 'basket')}. "
            "These are never scored, and are mined only with --include-anonymous."
        )
    if normalized.shared_count:
        yield (
            f"With several customers: {format_count(normalized.shared_count, 'basket')}. Each is mined whole, and each "
            "customer keeps their own lines. If basket numbers are reused, give --basket a column that is unique."
        )
    if options.layout == "baskets" and normalized.statistics.n_lines == normalized.statistics.n_baskets:
        yield "Every basket has just one item. If that is wrong, give --separator."


def _describe_keys(normalized: Normalized, mapper: KeyMapper) -> Iterator[str]:
    db = normalized.db
    if identities := mapper.replacements.get("customer"):
        counts = db.fetch_row("datasets/load:measure_identities", identities=identities)
        shared = f" Shared by several users, and kept apart: {format_count(counts.shared_count, 'cookie')}."
        yield (
            f"Identities: {format_count(counts.cookie_count, 'cookie')} of {format_count(counts.user_count, 'user')}."
            + shared * bool(counts.shared_count)
        )
    if normalized.attributes:
        rows = db.fetch_rows("datasets/attributes:list_names", attributes=normalized.attributes)
        names = ", ".join(f"{row.attribute} ({format_count(row.value_count, 'value')})" for row in rows)
        yield f"Attributes: {names or 'no customer has a value'}."
    for role, keys in normalized.keys.items():
        if normalized.columns[role] != "text":
            continue
        if not mapper.options.ignore_case:
            for variants in db.fetch_rows("datasets/load:find_case_variants", keys=keys):
                yield (
                    f"Differing from another only by letter case: {format_count(variants.key_count, role)}, such as "
                    f'"{variants.last_key}" and "{variants.first_key}". They stay apart; --ignore-case merges them.'
                )
        if role != "item":
            for row in db.fetch_rows("datasets/load:find_placeholders", keys=keys, placeholders=MISSING_VALUES)[:1]:
                fix = f"give --guest {row.key}" if role == "customer" else "leave it out with --where"
                yield f'One {role} is called "{row.key}". If that stands for none, {fix}.'
