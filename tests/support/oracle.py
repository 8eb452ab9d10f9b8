"""Itemsets, rules and offers by brute force. It shares no code with the product."""

from collections import Counter
from dataclasses import dataclass
from fractions import Fraction
from itertools import combinations


@dataclass(frozen=True)
class Rule:
    lhs: tuple
    rhs: str
    n_both: int
    n_lhs: int
    n_rhs: int
    n_baskets: int
    not_left: bool = False
    not_right: bool = False

    @property
    def confidence(self):
        return Fraction(self.n_both, self.n_lhs)

    @property
    def support(self):
        return Fraction(self.n_both, self.n_baskets)

    @property
    def lift(self):
        return self.confidence / Fraction(self.n_rhs, self.n_baskets)

    def order(self, measure):
        lhs = [item.encode() for item in self.lhs]
        return (
            -getattr(self, measure),
            -self.n_both,
            len(lhs),
            self.rhs.encode(),
            lhs,
            self.not_left,
            self.not_right,
        )

    def matches(self, items):
        return (set(self.lhs) <= set(items)) != self.not_left


def itemsets(baskets, min_count=1, max_len=99):
    """Map each frequent itemset, as a sorted tuple, to its count."""
    counts = Counter(
        subset
        for basket in baskets
        for size in range(1, min(max_len, len(set(basket))) + 1)
        for subset in combinations(sorted(set(basket)), size)
    )
    return {subset: n for subset, n in counts.items() if n >= min_count}


def rules(baskets, min_count=1, min_confidence=0.1, max_len=4):
    counts = itemsets(baskets, min_count, max_len)
    found = [
        Rule(lhs, rhs, n, counts[lhs], counts[(rhs,)], len(baskets))
        for itemset, n in counts.items()
        for rhs in itemset
        if (lhs := tuple(item for item in itemset if item != rhs))
    ]
    return [rule for rule in found if rule.confidence >= Fraction(str(min_confidence))]


def offers(rules, bought, blocked=None, top=5, measure="confidence", summed=False, popular=()):
    """One customer's offers in order, each as (item, best rule); the rule is None for a best seller."""
    matched = sorted((rule for rule in rules if rule.matches(bought)), key=lambda rule: rule.order(measure))
    barred = {*(bought if blocked is None else blocked), *(rule.rhs for rule in matched if rule.not_right)}
    best, totals = {}, Counter()
    for rule in matched:
        if rule.rhs not in barred:
            best.setdefault(rule.rhs, rule)
            totals[rule.rhs] += int(getattr(rule, measure) * 10**9 + Fraction(1, 2))
    ranked = sorted(best.items(), key=lambda offer: -totals[offer[0]]) if summed else list(best.items())
    return [*ranked, *((item, None) for item in popular if item not in barred and item not in best)][:top]


def best_sellers(baskets):
    counts = Counter(item for basket in baskets for item in set(basket))
    return sorted(counts, key=lambda item: (-counts[item], item.encode()))
