"""Read a dataset as mining and scoring do, and compute from raw rows what they should get."""

import random
import uuid
from collections import Counter, defaultdict, namedtuple
from contextlib import contextmanager
from datetime import datetime, timedelta

import pyarrow as pa

from rulescore.datasets.histories import HistoryRequest
from rulescore.datasets.history_reading import read_histories
from rulescore.db.connecting import Access, open_runner
from rulescore.db.runner import RunContext
from rulescore.db.runs import record_run
from rulescore.options.database import Settings
from rulescore.options.scoring import Score

Line = namedtuple("Line", "basket customer item time quantity value country")
ROLES = {role: role for role in Line._fields if role != "country"}
START = datetime(2025, 1, 1)
KEY_FORMATS = {"bigint": int, "uuid": lambda number: str(uuid.UUID(int=number * 0xABC)), "text": "k{}".format}


@contextmanager
def open_run(database, **settings):
    context = RunContext()
    context.statements = []
    context.on_sql = context.statements.append
    with (
        open_runner(Settings.from_values(db=database, **settings), context, Access.WRITE) as db,
        record_run(db, Score.from_values("m")),
    ):
        yield db


def generate_lines(seed, key_type, is_messy, basket_count=25):
    """A messy source has returns, repeats, blank cells and, where keys are text, padded keys."""
    draw, lines = random.Random(seed), []

    def format_key(number, blank_share):
        key = KEY_FORMATS[key_type](number)
        if not is_messy:
            return key
        if draw.random() < blank_share:
            return draw.choice([None, "", " "]) if key_type == "text" else None
        return draw.choice([key, key, f" {key}", f"{key}\xa0"]) if key_type == "text" else key

    for basket in range(1, basket_count + 1):
        customer, time = draw.randint(1, 8), START + timedelta(days=draw.randrange(40), hours=basket)
        for _ in range(draw.randint(1, 4)):
            quantity = draw.choice([1, 1, 2, 3, -1, -2, 0, None] if is_messy else [1, 2])
            line_time = None if is_messy and draw.random() < 0.15 else time
            keys = format_key(basket, 0.03), format_key(customer, 0.2), format_key(draw.randint(1, 6), 0.05)
            lines.append(Line(*keys, line_time, quantity, 5 * (quantity or 1), draw.choice(["FR", "DE", None])))
    return lines


def create_source(rs, lines, key_type):
    rs.sql(
        f"create table sales (basket {key_type}, customer {key_type}, item {key_type}, "
        '"time" timestamp, quantity integer, value integer, country text)'
    )
    insert_lines(rs, lines)


def insert_lines(rs, lines):
    rows = (", ".join("null" if cell is None else f"'{cell}'" for cell in line) for line in lines)
    rs.sql(f"insert into sales values ({'), ('.join(rows)})")


def build_frame(lines):
    return pa.Table.from_pylist([line._asdict() for line in lines])


def complete_lines(lines):
    """Return the purchases and the returns, with normalized keys and inherited customers and times."""
    lines = [
        line._replace(
            **{role: str(getattr(line, role) or "").strip() or None for role in ("basket", "customer", "item")}
        )
        for line in lines
    ]
    completed = []
    for line in lines:
        basket = [other for other in lines if line.basket and other.basket == line.basket]
        customers, times = {other.customer for other in basket} - {None}, {other.time for other in basket} - {None}
        customer = line.customer or (min(customers) if len(customers) == 1 else None)
        completed.append(line._replace(customer=customer, time=line.time or min(times, default=None)))
    completed = [line for line in completed if line.item and line.time and line.quantity]
    purchases = [line for line in completed if line.quantity > 0 and line.basket]
    return purchases, [line for line in completed if line.quantity < 0 and line.customer]


def compute_histories(lines, items, until=datetime.max, has_attributes=False, **request):
    """Map each customer to their requested items, each with (triggers, blocks), and to their dated purchases."""
    purchases, returns = complete_lines(lines)
    request, histories = HistoryRequest(None, **request), {}
    for customer in {line.customer for line in purchases if line.time < until} - {None}:
        own = [line for line in purchases if line.customer == customer]
        flags, net_quantities = defaultdict(lambda: (False, False)), Counter()
        for line in (line for line in own + returns if line.customer == customer and line.time < until):
            net_quantities[line.item] += line.quantity
            if line.quantity > 0:
                triggers = line.time >= (request.trigger_since or START)
                blocks = not request.include_owned and line.time >= (request.owned_since or START)
                flags[line.item] = (flags[line.item][0] or triggers, flags[line.item][1] or blocks)
        flags |= {item: (False, True) for item, quantity in net_quantities.items() if quantity <= 0}
        located = [line for line in own if line.country and has_attributes and line.time < until]
        for line in located:
            if line.time == max(other.time for other in located):
                flags[f"country={line.country}"] = (True, not request.include_owned)
        dated = {
            (line.basket, line.item, line.time) for line in own if line.time < until and net_quantities[line.item] > 0
        }
        histories[customer] = (
            {item: flag for item, flag in flags.items() if any(flag) and item in items},
            sorted((item, time) for _, item, time in dated if item in items and request.with_purchases),
        )
    return histories


def fetch_histories(dataset, items, previous=None, **request):
    """Return the result of compute_histories, the fingerprints by customer, and the stale customers."""
    db = dataset.db
    requested = db.ingest(pa.table({"item": sorted(items)}).to_reader())
    if previous:
        columns = {"customer": list(previous), "fingerprint": list(previous.values())}
        previous = dataset.reader.catalog_db.ingest(pa.table(columns).to_reader())
    result = read_histories(dataset, HistoryRequest(requested, **request), previous)
    keys = {row.item_id: row.item for row in fetch_all(db, result.items)}
    customers = {row.customer_id: row for row in fetch_all(db, result.customers)}
    histories = {row.customer: ({}, []) for row in customers.values()}
    for row in fetch_all(db, result.lines):
        flags = histories[customers[row.customer_id].customer][0]
        assert keys[row.item_id] not in flags
        if keys[row.item_id] in items:
            default = (True, not request.get("include_owned"))
            flags[keys[row.item_id]] = (row.triggers, row.blocks) if result.has_flags else default
    for row in sorted(fetch_all(db, result.purchases), key=lambda row: (keys[row.item_id], row.bought_at)):
        histories[customers[row.customer_id].customer][1].append((keys[row.item_id], row.bought_at))
    fingerprints = {row.customer: row.fingerprint for row in customers.values()}
    return histories, fingerprints, {row.customer for row in fetch_all(db, result.stale_customers)}


def fetch_all(db, relation):
    return db.fetch_rows("catalog:select_all", relation=relation) if relation else []
