"""A whole scoring by brute force, with every filter and limit. It shares no code with the product."""

import hashlib
import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from tests.support.oracle import Rule


@dataclass
class Store:
    purchases: set = field(default_factory=set)
    """(customer, item, time)"""
    returns: set = field(default_factory=set)
    """(customer, item, time). Each purchase and each return is of one piece."""
    attributes: dict = field(default_factory=dict)
    """A set of attributes by customer."""
    groups: dict = field(default_factory=dict)
    """By level, each item's group."""

    def list_members(self, name):
        return {
            item
            for level in self.groups.values()
            for item, path in level.items()
            if name in (path, path.split(" > ")[-1])
        }


@dataclass
class Model:
    rules: list[Rule]
    leaves: dict
    """The purchased items that count as each item of the model."""
    best_sellers: list
    values: dict
    defaults: dict = field(default_factory=dict)
    fit: dict | None = None
    """For a tuned model: its row of stored_versions, and rule_weights, base_weights, repeat_logits and repeats."""


@dataclass(frozen=True)
class Offer:
    item: str
    source: str
    lhs: tuple | None = None
    score: float | None = None
    probability: float | None = None


@dataclass
class Batch:
    offered_at: datetime
    offers: set
    """(customer, rank, item)"""
    delivered: set | None = None

    @property
    def sent(self):
        return self.offers if self.delivered is None else self.delivered


def fold_key(key):
    return str(int(key)) if key.isdigit() else key.lower()


def hash_key(purpose, key):
    return int(hashlib.md5(f"{purpose} 0 {key}".encode()).hexdigest()[:15], 16)


def is_control(customer, share):
    return bool(share) and hash_key("control", customer) < share * 2**60


def parse_days(span):
    return timedelta(days=int(span.removesuffix("d")))


class Scorer:
    """`options` are those of score, with lists as lists of dicts. `log` has the batches that the policy looks at."""

    def __init__(self, store, model, options, log=(), now=None):
        self.store, self.model, self.log = store, model, log
        stored = {name: value for name, value in model.defaults.items() if value is not None}
        if options.get("all") or options.get("rhs"):
            stored.pop("fallback", None)
        self.options = defaultdict(
            lambda: None, stored | {name: value for name, value in options.items() if value is not None}
        )
        until = self.options["until"]
        self.now = until or now
        self.purchases = [line for line in store.purchases if not until or line[2] < until]
        returns = Counter(line[:2] for line in store.returns if not until or line[2] < until)
        self.returned = returns.keys() - (Counter(line[:2] for line in self.purchases) - returns).keys()
        self.newest = max((time for _, _, time in self.purchases), default=None)
        self.measure = self.options["rank_by"] or "confidence"
        self.is_summed = self.options["combine"] == "sum"
        self.is_tuned = bool(model.fit) and self.is_summed and self.measure in ("rule_weight", "expected_value")
        self.top = None if self.options["all"] else self.options["top"] or 5

    def compute_offers(self):
        """Map each customer who has offers to their list."""
        customers = {customer for customer, _, _ in self.purchases} | self.store.attributes.keys()
        candidates = {each: self.list_candidates(each) for each in customers if not self.is_excluded(each)}
        offers = self.allocate(candidates)
        if audience := self.options["audience"]:
            best = sorted(offers, key=lambda each: self.get_greedy_key(each, 0, offers[each][0]))[:audience]
            offers = self.allocate({each: candidates[each] for each in best})
        return offers

    def allocate(self, candidates):
        """One greedy pass over all candidates, best score first."""
        offers, used = defaultdict(list), Counter()
        ordered = [(each, index, offer) for each in candidates for index, offer in enumerate(candidates[each])]
        for customer, _, offer in sorted(ordered, key=lambda entry: self.get_greedy_key(*entry)):
            stock = self.get_listed(offer.item, "max_offers")
            has_room = len(offers[customer]) != self.top and self.fits_groups(offers[customer], offer.item)
            if has_room and (stock is None or used[offer.item] < stock):
                offers[customer].append(offer)
                used[offer.item] += not is_control(customer, self.options["control"])
        return {customer: chosen for customer, chosen in offers.items() if chosen}

    def get_greedy_key(self, customer, index, offer):
        return offer.score is None, -(offer.score or 0), index, hash_key("audience", customer), customer

    def fits_groups(self, offers, item):
        for limit in self.options["max_per_group"] or ():
            level, count = limit.split("=")
            group = self.get_group(item, level)
            if group and sum(self.get_group(offer.item, level) == group for offer in offers) >= int(count):
                return False
        return True

    def get_group(self, item, level):
        groups = {self.store.groups[level].get(leaf) for leaf in self.model.leaves[item]}
        return groups.pop() if len(groups) == 1 else None

    def is_denied(self, item, name):
        leaves = self.model.leaves[item]
        return fold_key(name) in map(fold_key, (item, item.partition("=")[0], *leaves)) or bool(
            leaves & self.store.list_members(name)
        )

    def list_allowing_rows(self, item, customer=None):
        rows = [
            row for row in self.options["offerable"] if customer is None or row.get("customer", customer) == customer
        ]
        covering = {
            leaf: [row for row in rows if row["item"] == leaf or leaf in self.store.list_members(row["item"])]
            for leaf in self.model.leaves[item]
        }
        return [row for each in covering.values() for row in each] if all(covering.values()) else []

    def get_listed(self, item, column):
        rows = self.list_allowing_rows(item) if self.options["offerable"] is not None else []
        return min((row[column] for row in rows if row.get(column) is not None), default=None)

    def get_value(self, item):
        listed = self.get_listed(item, "value")
        return self.model.values.get(item) if listed is None else listed

    def list_suppressed(self, customer):
        """The item of each row that concerns the customer, or None for every item."""
        rows = self.options["suppress"] or ()
        return [row.get("item") for row in rows if fold_key(row.get("customer") or customer) == fold_key(customer)]

    def list_recent_batches(self, span):
        start = self.now - parse_days(span)
        return [
            batch
            for batch in self.log
            if start < batch.offered_at and (batch.offered_at <= self.now or not self.options["until"])
        ]

    def is_excluded(self, customer):
        if limit := self.options["max_contacts"]:
            count, span = limit.split("/")
            batches = self.list_recent_batches(span)
            if sum(any(offer[0] == customer for offer in batch.sent) for batch in batches) >= int(count):
                return True
        return None in self.list_suppressed(customer)

    def may_offer(self, customer, item):
        options = self.options
        chosen = {
            each
            for name in options["rhs"] or ()
            for each in ([name] if name in self.model.leaves else self.store.list_members(name))
        }
        recent = self.list_recent_batches(options["cooldown"]) if options["cooldown"] else ()
        return not (
            "=" in item
            or (options["rhs"] and item not in chosen)
            or any(self.is_denied(item, name) for name in self.list_suppressed(customer))
            or (options["offerable"] is not None and not self.list_allowing_rows(item, customer))
            or self.get_listed(item, "max_offers") == 0
            or (self.measure == "expected_value" and (self.get_value(item) or 0) < 0)
            or any((offer[0], offer[2]) == (customer, item) for batch in recent for offer in batch.sent)
        )

    def is_private(self, item):
        return any(self.is_denied(item, name) for name in self.options["never_because"] or ())

    def list_purchase_times(self, customer, span=None):
        """Map each item of the model to the times at which the customer bought it and kept it."""
        start = self.newest - parse_days(span) if span else datetime.min
        lines = [
            line
            for line in self.purchases
            if line[0] == customer and line[2] >= start and line[:2] not in self.returned
        ]
        times = {
            item: {time for _, leaf, time in lines if leaf in leaves} for item, leaves in self.model.leaves.items()
        }
        return {item: each for item, each in times.items() if each}

    def list_triggers(self, customer):
        attributes = self.store.attributes.get(customer, set()) & self.model.leaves.keys()
        return self.list_purchase_times(customer, self.options["since"]).keys() | attributes

    def get_rule_score(self, rule):
        if self.is_tuned or self.measure == "rule_weight":
            return self.model.fit["rule_weights"][rule.lhs, rule.rhs]
        if self.measure == "expected_value":
            return float(rule.confidence) * self.get_value(rule.rhs)
        return float(getattr(rule, self.measure))

    def list_candidates(self, customer):
        """Every offer that the customer could get, best first."""
        options, model = self.options, self.model
        has_repeats = self.is_tuned and model.fit["repeats"] and (options["include_owned"] or options["owned_within"])
        owned = set(self.list_purchase_times(customer, None if has_repeats else options["owned_within"]))
        owned = set() if options["include_owned"] and not has_repeats else owned
        owned |= {
            item for item in model.leaves if any((customer, leaf) in self.returned for leaf in model.leaves[item])
        }
        triggers = self.list_triggers(customer)
        matched = [
            rule for rule in model.rules if rule.matches(triggers) and (options["not_left"] or not rule.not_left)
        ]
        vetoed = {rule.rhs for rule in matched if rule.not_right and options["veto"]}
        allowed = {item for item in model.leaves.keys() - owned - vetoed if self.may_offer(customer, item)}
        usable = [
            rule
            for rule in matched
            if rule.rhs in allowed and not (rule.not_right or any(map(self.is_private, rule.lhs)))
        ]
        usable.sort(key=lambda rule: (-self.get_rule_score(rule), rule.order("support")))
        scale = model.fit["score_scale"] if self.is_tuned else 1e9
        best, points = {}, Counter()
        for rule in usable:
            best.setdefault(rule.rhs, rule)
            points[rule.rhs] += math.floor(self.get_rule_score(rule) * scale + 0.5)
        offers = [
            Offer(item, "rule", rule.lhs, points[item] / scale if self.is_summed else self.get_rule_score(rule))
            for item, rule in best.items()
        ]
        if self.is_summed and not self.is_tuned:
            offers.sort(key=lambda offer: -offer.score)
        if options["fallback"] == "popular":
            best_sellers = model.fit["best_sellers"] if self.is_tuned else model.best_sellers
            offers += [Offer(item, "popular") for item in best_sellers if item in allowed - best.keys()]
        if self.is_tuned:
            offers = self.rank_by_probability(offers, points, len(triggers))
        if has_repeats:
            offers = sorted(offers + self.list_repeats(customer), key=lambda offer: -offer.score)
        minimum = options["min_score"]
        return [offer for offer in offers if minimum is None or (offer.score is not None and offer.score >= minimum)]

    def build_tuned_offer(self, item, source, lhs, log_odds):
        probability = 1 / (1 + math.exp(-log_odds))
        value = self.get_value(item) if self.measure == "expected_value" else 1
        return Offer(item, source, lhs, probability * value, probability)

    def rank_by_probability(self, offers, points, history_size):
        fit, scale = self.model.fit, self.model.fit["score_scale"]
        totals = {
            each.item: points[each.item] + math.floor((fit["base_weights"][each.item] or 0) * scale + 0.5)
            for each in offers
        }
        offset = fit["intercept"] + fit["history_coefficient"] * math.log(1 + history_size)
        scored = [
            self.build_tuned_offer(
                each.item,
                each.source,
                each.lhs,
                offset + fit["score_coefficient"] * math.log(max(totals[each.item], 1) / scale),
            )
            for each in offers
        ]
        return sorted(scored, key=lambda each: -each.score if self.measure == "expected_value" else -totals[each.item])

    def list_repeats(self, customer):
        fit, history = self.model.fit, self.list_purchase_times(customer)
        coefficients = fit["repeats"]
        recent = {
            item: sum(
                math.floor(2**20 * 0.5 ** min((self.newest - time).days / coefficients["half_life_days"], 30))
                for time in times
            )
            / 2**20
            for item, times in history.items()
        }
        blocked = self.list_purchase_times(customer, span) if (span := self.options["owned_within"]) else {}
        offers = []
        for item in sorted(history.keys() - blocked.keys(), key=str.encode):
            if self.may_offer(customer, item) and not self.is_private(item) and fit["repeat_logits"][item] is not None:
                features = {
                    "intercept": 1,
                    "log_purchase_count": math.log(len(history[item])),
                    "log_recent_count": math.log(recent[item] + 0.05),
                    "log_history_size": math.log(len(history)),
                    "log_recent_activity": math.log(sum(recent.values()) + 0.05),
                }
                log_odds = fit["repeat_logits"][item] + sum(
                    coefficients[name] * value for name, value in features.items()
                )
                offers.append(self.build_tuned_offer(item, "repeat", None, log_odds))
        return offers
