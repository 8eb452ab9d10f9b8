"""Estimate the people behind a log of cookies, with registered users as the sample."""

from collections.abc import Sequence

from rulescore.datasets.sources import find_optional_column
from rulescore.db import user_tables
from rulescore.db.engine import Row
from rulescore.db.runner import CatalogRunner, Relation, Runner, WorkTable
from rulescore.errors import RulescoreError, format_count
from rulescore.files.readers import find_column, is_file, read_table
from rulescore.files.type_inference import convert_times
from rulescore.listing import list_rows
from rulescore.options.population import Visitors
from rulescore.results import Result

MISSING_VALUES = ("-", "null", "none", "nan", "n/a", "(not set)")
"""What logs write where there is no cookie or no user."""
MINIMUM_LINKABLE_BITS = 32
"""Under shorter hashes, a cookie of another period is too often someone else's."""
MINIMUM_RELIABLE_USERS = 30
MAXIMUM_PLAUSIBLE_COOKIES = 200
"""A user with more, and with over a tenth of all registered users' cookies, is probably not a person."""
BRIEF_COLUMNS = (
    "period",
    "cookies",
    "seen_once",
    "registered",
    "cookies_per_person",
    "people",
    "people_low",
    "people_high",
)


def visitors(db: CatalogRunner, options: Visitors) -> Result:
    db.report_progress("Reading the log")
    visit_counts = _read_log(db, options)
    engine = visit_counts.db
    log = engine.fetch_row("datasets/visitors:measure_log", visit_counts=visit_counts, period=options.period)
    if not log.visit_count:
        raise RulescoreError("The log has no row with both a cookie and a time.")
    link_periods = (options.hash_bits or MINIMUM_LINKABLE_BITS) >= MINIMUM_LINKABLE_BITS
    counts = engine.materialize_step(
        "datasets/visitors:count_cookies", visit_counts=visit_counts, link_periods=link_periods
    )
    periods = engine.fetch_rows("catalog:select_all", relation=counts)
    hash_count = _count_hashes(options.hash_bits, max(period.cookies for period in periods))
    result = list_rows(
        engine,
        "datasets/visitors:estimate_people",
        options,
        counts=counts,
        hash_count=hash_count,
        expiry_days=options.expiry_days,
        length="3 month" if options.period == "quarter" else f"1 {options.period}",
    )
    result.brief = (*BRIEF_COLUMNS, "from_expiry", "without_expiry")
    result.notes += _list_notes(options, periods, log)
    result.summary |= {"visits": log.visit_count, "set_aside": log.set_aside_count, "periods": len(periods)}
    return result


def _read_log(db: CatalogRunner, options: Visitors) -> WorkTable:
    """Count the visits by period, cookie and person, on the engine that holds the log."""
    engine: Runner = db
    if is_file(options.log):
        log: Relation = read_table(db, options.log, options.sheet, (options.cookie, options.time))
        engine = db.local
    else:
        log = user_tables.get_existing_table(db, str(options.log)).sql
    source_name, kinds = options.log if isinstance(options.log, str) else "The log", engine.describe_columns(log)
    user = options.user or find_optional_column(kinds, "user", "user_id")
    cookie, time, user = (
        name and find_column(name, kinds, source_name) for name in (options.cookie, options.time, user)
    )
    picked = engine.materialize_step(
        "datasets/visitors:pick_columns", log=log, columns=list({cookie, time, user} - {None})
    )
    engine.drop_tables(log)
    timed = convert_times(db, picked, str(time), source_name, options.date_format)
    columns = {"cookie": cookie, "time": time, "user": user, "kinds": kinds}
    return engine.materialize_step(
        "datasets/visitors:count_visits", log=timed, period=options.period, missing_values=MISSING_VALUES, **columns
    )


def _count_hashes(bits: int | None, maximum_cookies: int) -> float | None:
    if bits and maximum_cookies >= 2**bits:
        raise RulescoreError(
            f"One period has {maximum_cookies:,} cookies, and {bits} bits give only {2**bits:,} hashes, so the "
            "collisions cannot be counted. Check --hash-bits, or choose a shorter --period."
        )
    # Beyond 64 bits nothing collides.
    return 2.0**bits if bits and bits <= 64 else None


def _list_notes(options: Visitors, periods: Sequence[Row], log: Row) -> list[str]:
    notes = [f"Set aside {format_count(log.set_aside_count, 'row')} without a cookie or a time."] * bool(
        log.set_aside_count
    )
    if not any(period.registered for period in periods):
        return [*notes, "People cannot be estimated without registered users. Name their column with --user."]
    notes.append(
        "The estimate assumes that other people have as many cookies as registered users do, and that registered "
        "users sign in with each of theirs. The 95% interval covers chance alone, not these assumptions."
    )
    if unreliable_count := sum(period.registered < MINIMUM_RELIABLE_USERS for period in periods):
        notes.append(
            f"Under {MINIMUM_RELIABLE_USERS} registered users were seen in "
            f"{format_count(unreliable_count, 'period')}: those estimates are unreliable."
        )
    if any(
        period.maximum_cookies > max(MAXIMUM_PLAUSIBLE_COOKIES, period.registered_cookies / 10) for period in periods
    ):
        notes.append(
            f"One user has {max(period.maximum_cookies for period in periods):,.0f} cookies. If that is a robot or a "
            "placeholder such as guest, blank it in the log: it makes the estimate too low."
        )
    if options.expiry_days and not log.has_whole_periods:
        notes.append(
            f"The log runs from {log.first_seen:%Y-%m-%d} to {log.last_seen:%Y-%m-%d}. "
            f"from_expiry is that of a whole {options.period}, so it is too high for one that the log holds in part."
        )
    return notes
