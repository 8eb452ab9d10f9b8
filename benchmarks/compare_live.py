"""The workload live_table: whole commands on the shop's own table, beside a round trip through Python."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass

import duckdb
import psycopg

import rulescore
from benchmarks import ours
from benchmarks.bench import Bench
from benchmarks.measure import Clock, Timing
from benchmarks.peers import round_trip
from benchmarks.workloads import Mining

KEY_TYPES = {
    "bigint keys": ("customer", "item"),
    "text and UUID keys": ("cast(md5(cast(customer as text)) as uuid)", "'SKU-' || item"),
}
"""The expressions for a customer and an item, given integers."""
ROLES = ["--basket", "basket", "--customer", "customer", "--item", "item", "--time", "bought_at"]
COPY_COUNT = 15
"""Of Online Retail's lines with a customer."""
MIN_SUPPORT = 0.004
MAX_LEN = 4
TOP = 5
ROUND_TRIP = "round trip"
NIGHTLY_PURCHASES = """
    insert into sales
    select (select max(basket) from sales) + row_number() over (order by customer), customer, item, bought_at
    from (
        select customer, row_number() over (order by customer) as position,
            (select max(bought_at) from sales) as bought_at
        from customers
    ) as buyers
    cross join (
        select item from sales group by item order by count(*) desc, item
        limit 1 offset (select count(*) from nights)
    ) as best_seller
    where position % 100 = (select count(*) from nights) % 100
"""
"""One customer in a hundred buys something. Each night has other buyers and another item."""


@dataclass(frozen=True)
class Shop:
    """A database with the table sales, in order of time and with an index on the customer."""

    bench: Bench
    engine: str
    database: str
    key_type: str

    def time_command(self, *arguments: object, prepare: Sequence[Sequence[str]] = ()) -> Timing:
        """Time one command. The commands in `prepare` run before each trial, untimed."""
        return self.bench.time(self.engine, run_command, self.database, list(map(str, arguments)), prepare)

    def fetch_row(self, query: str) -> tuple[object, ...]:
        return tuple(next(iter(rulescore.connect(self.database).sql(query))).values())

    def has_same_rows(self, first: str, second: str) -> bool:
        differences = f"(({first}) except ({second})) union all (({second}) except ({first}))"
        return self.fetch_row(f"select count(*) from ({differences}) as differences") == (0,)

    def describe_work(self, command: str) -> str:
        return f"`live_table`, {self.engine}, {self.key_type}: {command}"


def compare(bench: Bench) -> None:
    for engine in ("PostgreSQL", "DuckDB"):
        bench.print_heading(f"A live table on {engine}")
        for key_type in KEY_TYPES:
            compare_shop(create_shop(bench, engine, key_type, COPY_COUNT * bench.data.scale))


def compare_shop(shop: Shop) -> None:
    bench = shop.bench
    line_count, basket_count = shop.fetch_row("select count(*) as lines, count(distinct basket) from sales")
    timing = shop.time_command("load", "--table", "sales", "--name", "live", *ROLES)
    bench.print_our_timing(shop.describe_work("`load --table`"), timing, f"{line_count:,} lines")
    mining = Mining("sales", max(2, round(basket_count * MIN_SUPPORT)), MAX_LEN)
    if shop.engine == "PostgreSQL":
        compare_with_round_trip(shop, mining)
    else:
        compare_with_stored_dataset(shop, mining)
    (customer,) = shop.fetch_row("select min(customer) from scores where scoring = 'live'")
    bench.print_our_timing(shop.describe_work("`explain`"), shop.time_command("explain", "live", customer), "")
    append = ["append", "live", "--to", "customers", "--key", "customer", "--in-place"]
    run_rulescore(shop.database, append)
    timing = shop.time_command(*append, prepare=[*list_nightly_commands(), ["score", "live", "--incremental"]])
    bench.print_our_timing(shop.describe_work("`append --in-place`, 1% changed"), timing, "")


def compare_with_round_trip(shop: Shop, mining: Mining) -> None:
    bench, variants = shop.bench, {"": [], " `--compute-engine duckdb`": ["--compute-engine", "duckdb"]}
    peer = bench.time(shop.engine, round_trip.mine, shop.database, mining)
    for variant, settings in variants.items():
        work, timing = shop.describe_work(f"`mine`{variant}"), shop.time_command(*settings, *build_mine("live", mining))
        counts = "select rhs, n_both, n_lhs, count(*) from {} group by rhs, n_both, n_lhs"
        agrees = shop.has_same_rows(counts.format("rules"), counts.format("peer_rules"))
        bench.print_our_timing(work, timing, "{:,} rules".format(*shop.fetch_row("select count(*) from rules")))
        bench.print_peer_timing(work, ROUND_TRIP, peer, timing, agrees)
    rules_path = str(bench.data.scratch / "live_rules.parquet")
    rulescore.connect(shop.database).sql(
        """select rule_id as precedence, array_agg(item order by item) as lhs, rhs
        from rules join rule_items using (model, rule_id) group by rule_id, rhs""",
        output=rules_path,
    )
    for command, options, prepare in (
        ("`score`", [], []),
        ("`score --incremental`, 1% changed", ["--incremental"], list_nightly_commands()),
    ):
        for variant, settings in variants.items():
            timing = shop.time_command(*settings, "score", "live", "--top", TOP, *options, prepare=prepare)
            peer = bench.time(shop.engine, round_trip.score, shop.database, rules_path, TOP)
            agrees = shop.has_same_rows("select customer, rank, item from scores", "select * from peer_offers")
            work = shop.describe_work(command + variant)
            bench.print_our_timing(work, timing, "{:,} offers".format(*shop.fetch_row("select count(*) from scores")))
            bench.print_peer_timing(work, ROUND_TRIP, peer, timing, agrees)


def compare_with_stored_dataset(shop: Shop, mining: Mining) -> None:
    bench, path = shop.bench, str(shop.bench.data.scratch / "live_sales.parquet")
    rulescore.connect(shop.database).sql("select * from sales", output=path)
    run_rulescore(shop.database, ["load", path, "--name", "stored", *ROLES])
    for command, build_command, rows in (
        ("`mine`", lambda name: build_mine(name, mining), "select lhs, rhs, n_both from rules where model = '{}'"),
        ("`score`", lambda name: ["score", name], "select customer, rank, item from scores where scoring = '{}'"),
    ):
        live, stored = (shop.time_command(*build_command(name)) for name in ("live", "stored"))
        agrees = shop.has_same_rows(rows.format("live"), rows.format("stored"))
        bench.print_our_timing(shop.describe_work(command), live, "")
        bench.print_peer_timing(shop.describe_work(command), "the stored dataset", stored, live, agrees)
    timing = shop.time_command("score", "live", "--incremental", prepare=list_nightly_commands())
    run_rulescore(shop.database, ["score", "live", "--name", "full"])
    assert shop.has_same_rows(rows.format("live"), rows.format("full")), "--incremental differs from a full scoring"
    bench.print_our_timing(shop.describe_work("`score --incremental`, 1% changed"), timing, "")


def build_mine(name: str, mining: Mining) -> list[object]:
    limits = ["--min-count", mining.min_count, "--max-len", mining.max_len, "--min-confidence", mining.min_confidence]
    return ["mine", name, "--model", name, *limits, "--max-customer-share", 1]


def list_nightly_commands() -> list[list[str]]:
    return [["sql", NIGHTLY_PURCHASES], ["sql", "insert into nights values (1)"]]


def create_shop(bench: Bench, engine: str, key_type: str, scale: int) -> Shop:
    customer, item = KEY_TYPES[key_type]
    sales = f"""
        select cast(basket * {scale} + copy as bigint) as basket, {customer} as customer, {item} as item, bought_at
        from (
            select basket, copy, cast(customer * {scale} + copy as bigint) as customer, item, bought_at
            from ({select_lines(bench)}) as lines, range({scale}) as copies (copy)
            where hash(basket, item, copy) % 10 > 0
        ) as copied
        order by bought_at, basket"""
    shop = Shop(bench, engine, bench.create_database(engine), key_type)
    if engine == "DuckDB":
        with duckdb.connect(shop.database) as connection:
            connection.execute(f"set enable_progress_bar = false; create table sales as {sales}")
    else:
        lines, path = duckdb.sql(sales), bench.data.scratch / "live_sales.csv"
        lines.write_csv(str(path), header=False)
        columns = ", ".join(f"{name} {kind}" for name, kind in zip(lines.columns, lines.types, strict=True))
        with psycopg.connect(shop.database) as connection, path.open("rb") as file:
            connection.execute(f"create table sales ({columns})")
            with connection.cursor().copy("copy sales from stdin (format csv)") as copy:
                while block := file.read(2**20):
                    copy.write(block)
    rs = rulescore.connect(shop.database)
    rs.sql("create index sales_by_customer on sales (customer)")
    rs.sql("create table customers as select distinct customer, 'a name' as name from sales")
    rs.sql("create table nights (night integer)")
    rs.sql("vacuum analyze")
    return shop


def select_lines(bench: Bench) -> str:
    """Return a query of basket, customer and item as integers, and bought_at."""
    if not bench.data.real:
        return f"""select basket, basket // 4 as customer, cast(item as bigint) as item,
            timestamp '2025-01-01' + to_hours(cast(hash(basket) % 8760 as integer)) as bought_at
            from '{bench.data.get_path("invoices")}'"""
    return f"""select cast(InvoiceNo as bigint) as basket, cast(cast(CustomerID as double) as bigint) as customer,
        dense_rank() over (order by StockCode) as item, cast(InvoiceDate as timestamp) as bought_at
        from read_csv('{bench.data.real / "online_retail.csv.gz"}', all_varchar = true)
        where CustomerID is not null and InvoiceNo not like 'C%'"""


def run_command(clock: Clock, database: str, arguments: list[str], prepare: Sequence[Sequence[str]]) -> None:
    for command in prepare:
        run_rulescore(database, command)
    with clock():
        run_rulescore(database, arguments)


def run_rulescore(database: str, arguments: Sequence[str]) -> None:
    ours.run_commands(nullcontext, ["--db", database, *arguments])
