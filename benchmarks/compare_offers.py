"""Compare the quality of tuned offers with their peers', and print the tables as Markdown.

At each cutoff, `tune` sees only earlier purchases. Each peer gets the setting with the best mean NDCG over all
cutoffs, picked in hindsight. The metrics are computed here, independently of `evaluate`.
"""

import argparse
from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl

import rulescore
from benchmarks.peers import recommenders
from benchmarks.peers.recommenders import History

TOP = 5
OFFERABLE_ITEM_COUNT = 2_500
"""Peers score the items with the most recent buyers, since EASE inverts a matrix of them."""
MIN_DECILE_PURCHASES = 30
NEW_ITEM_DAYS = 28
CUTOFFS = ["2011-06-01", "2011-06-25", "2011-07-20", "2011-08-15", "2011-09-05", "2011-10-01"]
PEERS = {
    False: {"EASE": recommenders.score_ease, "best sellers": recommenders.score_best_sellers},
    True: {"TIFU-KNN": recommenders.score_tifu_knn, "personal frequency": recommenders.score_personal_frequency},
}
"""By whether repeat purchases count."""


@dataclass(frozen=True)
class Period:
    """`lines` has customer, basket and item as dense integers, and time."""

    lines: pl.DataFrame
    cutoff: datetime
    includes_repeats: bool

    def find_relevant(self, days: float) -> pl.DataFrame:
        before = self.lines.filter(pl.col("time") < self.cutoff)
        after = self.lines.filter(pl.col("time").is_between(self.cutoff, self.cutoff + timedelta(days), closed="left"))
        relevant = after.select("customer", "item").unique().join(before, on="customer", how="semi")
        return relevant if self.includes_repeats else relevant.join(before, on=["customer", "item"], how="anti")

    def build_history(self) -> History:
        before = self.lines.filter(pl.col("time") < self.cutoff)
        ages = ((self.cutoff - before["time"]).dt.total_seconds() / 86_400).to_numpy()
        customers, baskets, items = (before[column].to_numpy() for column in ("customer", "basket", "item"))
        recent_sales = np.bincount(items, 0.5 ** (ages / 30))
        shape = (self.lines["customer"].max() + 1, self.lines["item"].max() + 1)
        return History(customers, baskets, items, ages, shape, np.argsort(-recent_sales)[:OFFERABLE_ITEM_COUNT])


def measure_offers(offers: pl.DataFrame, relevant: pl.DataFrame) -> tuple[float, float]:
    """Return the hit rate and NDCG of `offers`, which have customer, rank and item."""
    gains = 1 / np.log2(np.arange(TOP) + 2)
    hits = offers.join(relevant, on=["customer", "item"])
    relevant_counts = np.bincount(relevant["customer"])
    found = np.bincount(hits["customer"], gains[hits["rank"].to_numpy() - 1], len(relevant_counts))[relevant_counts > 0]
    ideal = gains.cumsum()[np.minimum(relevant_counts[relevant_counts > 0], TOP) - 1]
    return float((found > 0).mean()), float((found / ideal).mean())


def measure_miscalibration(offers: pl.DataFrame, relevant: pl.DataFrame) -> tuple[float, float]:
    """Return the lowest and highest ratio of predicted to observed purchases, among the deciles with enough."""
    labelled = offers.join(relevant.with_columns(hit=1), on=["customer", "item"], how="left").sort("probability")
    deciles = labelled.group_by(pl.int_range(pl.len()) * 10 // pl.len()).agg(pl.sum("probability", "hit"))
    ratios = deciles.filter(pl.col("hit") >= MIN_DECILE_PURCHASES).select(pl.col("probability") / pl.col("hit"))
    return ratios.min().item() or np.nan, ratios.max().item() or np.nan


def measure_peers(period: Period, days: float) -> dict[tuple[str, str], tuple[float, float]]:
    history, relevant = period.build_history(), period.find_relevant(days)
    customers = relevant["customer"].unique().to_numpy()
    is_barred = (history.decay_purchases(np.inf)[customers] > 0) & (not period.includes_repeats)
    results = {}
    for name, score in PEERS[period.includes_repeats].items():
        for setting, scores in score(history):
            costs = np.where(is_barred, np.inf, -scores[customers])
            best = np.argpartition(costs, TOP, axis=1)[:, :TOP]
            best = np.take_along_axis(best, np.take_along_axis(costs, best, axis=1).argsort(axis=1), axis=1)
            offers = {
                "customer": customers.repeat(TOP),
                "rank": np.tile(np.arange(TOP) + 1, len(customers)),
                "item": history.columns[best].ravel(),
            }
            results[name, setting] = measure_offers(pl.DataFrame(offers), relevant)
    return results


def read_lines(path: Path, columns: list[str]) -> pl.DataFrame:
    """Return the purchases that have a customer, one per basket and item, oldest first."""
    rows = pl.read_parquet(path) if path.suffix == ".parquet" else pl.read_csv(path, infer_schema=False)
    customer, basket, item, time, quantity = map(pl.col, columns)
    rows = rows.filter(customer.is_not_null(), quantity.cast(float) > 0)
    keys = {"customer": customer, "basket": basket, "item": item}
    rows = rows.select(
        **{name: key.rank("dense").cast(pl.Int64) - 1 for name, key in keys.items()},
        time=time.cast(str).str.to_datetime(),
    )
    return rows.group_by(*keys).agg(pl.min("time")).sort("time", "basket", "item")


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="Order lines, as CSV or Parquet.")
    parser.add_argument(
        "--columns",
        nargs=5,
        default=["CustomerID", "InvoiceNo", "StockCode", "InvoiceDate", "Quantity"],
        help="Customer, basket, item, time and quantity. Default: those of Online Retail.",
    )
    parser.add_argument("--cutoffs", nargs="+", default=CUTOFFS)
    parser.add_argument("--days", type=float, default=70, help="The length of each test period.")
    parser.add_argument("--no-peers", action="store_true")
    arguments = parser.parse_args()

    lines = read_lines(arguments.file, arguments.columns)
    first_sales = lines.group_by("item").agg(pl.min("time"))
    results = defaultdict(lambda: defaultdict(list))
    extras = defaultdict(lambda: defaultdict(list))
    rs = rulescore.connect(":memory:")
    rs.load(lines, name="shop", customer="customer", basket="basket", item="item", time="time")
    for cutoff in map(datetime.fromisoformat, arguments.cutoffs):
        horizon_days = rs.tune("shop", model="tuned", until=cutoff).summary["horizon_days"]
        new_items = first_sales.filter(pl.col("time").is_between(cutoff - timedelta(NEW_ITEM_DAYS), cutoff))
        for includes_repeats in PEERS:
            period = Period(lines, cutoff, includes_repeats)
            rs.score("tuned", until=cutoff, include_owned=includes_repeats, top=TOP, guard=0)
            offers = rs.scores("tuned").to_polars().cast({"customer": pl.Int64, "item": pl.Int64})
            relevant = period.find_relevant(arguments.days)
            measured = {("tuned", ""): measure_offers(offers, relevant)}
            for key, metrics in (
                measured if arguments.no_peers else measured | measure_peers(period, arguments.days)
            ).items():
                results[includes_repeats][key].append(metrics)
            low, high = measure_miscalibration(offers, period.find_relevant(horizon_days))
            shares = (len(rows.join(new_items, on="item")) / len(rows) for rows in (offers, relevant))
            extras[includes_repeats]["predicted ÷ observed"].append(f"{low:.2f}-{high:.2f}")
            extras[includes_repeats]["new products: offers, purchases"].append(
                ", ".join(f"{each:.0%}" for each in shares)
            )

    for includes_repeats, by_setting in results.items():
        print(f"\n{'With repeats' if includes_repeats else 'New items'}: hit rate, NDCG\n")
        print_row("Method", *arguments.cutoffs, "Mean")
        print_row(*["---"] * (len(arguments.cutoffs) + 2))
        for method in dict.fromkeys(name for name, _ in by_setting):
            key = max((key for key in by_setting if key[0] == method), key=lambda key: np.mean(by_setting[key], 0)[1])
            cells = (
                f"{hit_rate:.3f}, {ndcg:.4f}" for hit_rate, ndcg in [*by_setting[key], np.mean(by_setting[key], 0)]
            )
            print_row(f"{method} ({key[1]})" if key[1] else method, *cells)
        for name, cells in extras[includes_repeats].items():
            print_row(f"tuned: {name}", *cells, "")


if __name__ == "__main__":
    main()
