"""Rules that depend on customers and times, by brute force. It shares no code with the product.

A purchase history is a list of Basket.
"""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import datetime
from fractions import Fraction
from itertools import combinations

from scipy import stats

from tests.support.helpers import load_lines
from tests.support.oracle import Rule


@dataclass(frozen=True)
class Basket:
    customer: str | None
    items: frozenset
    time: datetime = datetime(2025, 1, 1)
    followers: frozenset | None = None
    """For sequential rules, the items that count for a right side."""

    def has_lhs(self, rule):
        return self.items.issuperset(rule.lhs) != rule.not_left

    def has_rhs(self, rule):
        return (rule.rhs in (self.items if self.followers is None else self.followers)) != rule.not_right


def load_history(rs, baskets, **options):
    lines = [(key, basket.customer, item, basket.time) for key, basket in enumerate(baskets) for item in basket.items]
    return load_lines(rs, "basket customer item time", lines, **options)


def get_executed_steps(rs):
    """Return the names of the steps of the last recorded run."""
    rows = rs.sql("select step from run_steps where run_id = (select max(run_id) from runs where command <> 'sql')")
    return {row["step"].partition(":")[2] for row in rows}


def find_anchors(baskets, window):
    """Return the baskets that a full window follows, with their followers."""
    end = max(basket.time for basket in baskets)
    return [
        Basket(
            anchor.customer,
            anchor.items,
            anchor.time,
            frozenset(
                item
                for later in baskets
                if later.customer == anchor.customer
                and later.time.date() > anchor.time.date()
                and later.time <= anchor.time + window
                for item in later.items
            ),
        )
        for anchor in baskets
        if anchor.time + window <= end
    ]


def find_sequential_rules(anchors, min_count, min_confidence, max_len):
    lhs_counts, rule_counts = Counter(), Counter()
    for anchor in anchors:
        for size in range(1, max_len):
            for lhs in combinations(sorted(anchor.items), size):
                lhs_counts[lhs] += 1
                rule_counts.update((lhs, rhs) for rhs in anchor.followers)
    rhs_counts = Counter(rhs for anchor in anchors for rhs in anchor.followers)
    rules = [Rule(lhs, rhs, n, lhs_counts[lhs], rhs_counts[rhs], len(anchors)) for (lhs, rhs), n in rule_counts.items()]
    return [rule for rule in rules if rule.n_both >= min_count and rule.confidence >= Fraction(str(min_confidence))]


def is_dominated(rule, baskets, max_share):
    counts = Counter(b.customer for b in baskets if b.customer and b.has_lhs(rule) and b.has_rhs(rule))
    return any(count >= 2 and Fraction(count, rule.n_both) > Fraction(str(max_share)) for count in counts.values())


def compute_p_value(a, b, c, d):
    """Test a contingency table for positive association."""
    table = [[a, b], [c, d]]
    if a * d <= b * c:
        return 1
    if stats.contingency.expected_freq(table).min() < 5:
        return stats.fisher_exact(table, "greater").pvalue
    return stats.chi2_contingency(table, correction=False).pvalue


def compute_clustered_p_value(rule, baskets):
    """Return the larger of the p-values of a rule's table and of that table divided by its design effect."""
    terms = defaultdict(list)
    x, y = rule.n_lhs / rule.n_baskets, rule.n_rhs / rule.n_baskets
    for index, basket in enumerate(baskets):
        terms[basket.customer or index].append((basket.has_lhs(rule) - x) * (basket.has_rhs(rule) - y))
    clustered_variance = sum(sum(cluster) ** 2 for cluster in terms.values())
    independent_variance = sum(term**2 for cluster in terms.values() for term in cluster)
    design_effect = max(1, clustered_variance / independent_variance) if independent_variance else 1
    a, b, c = rule.n_both, rule.n_lhs - rule.n_both, rule.n_rhs - rule.n_both
    cells = (a, b, c, rule.n_baskets - a - b - c)
    return max(compute_p_value(*cells), compute_p_value(*(math.floor(n / design_effect + 0.499999) for n in cells)))


def get_rule_counts(rs, model="m"):
    """Map the left side, right side and negations of each stored rule to its four counts."""
    return {
        (
            tuple(row["lhs"].split(", ")),
            row["rhs"],
            row["form"] in ("not left", "not both"),
            row["form"] in ("not right", "not both"),
        ): (row["n_both"], row["n_lhs"], row["n_rhs"], row["n_baskets"])
        for row in rs.rules(model)
    }


def index_rule_counts(rules):
    """Return expected rules in the form of get_rule_counts."""
    return {(r.lhs, r.rhs, r.not_left, r.not_right): (r.n_both, r.n_lhs, r.n_rhs, r.n_baskets) for r in rules}
