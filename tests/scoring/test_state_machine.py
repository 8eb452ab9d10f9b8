"""Random sequences of commands. After each scoring, every channel must agree with the oracle.

RULESCORE_TEST_SEQUENCES sets how many sequences run on each engine, RULESCORE_TEST_STEPS how long they are, and
RULESCORE_TEST_SEED which ones.
"""

import csv
import json
import os
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pytest
from hypothesis import Phase, note, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import rulescore
from tests.support import oracle
from tests.support.databases import create_database
from tests.support.helpers import get_rules
from tests.support.scoring_oracle import Batch, Model, Scorer, Store, fold_key, is_control

VALUES = {"a": 1, "b": 2, "c": 4, "d": 0.5, "e": 8, "f": 1, "g": 16, "h": 2}
AISLES = {"a": "food > fruit", "b": "food > fruit", "c": "food > fruit", "d": "food > dairy", "e": "food > dairy"}
AISLES |= {"f": "home > tools", "g": "home > tools"}
GROUPS = {"aisle": AISLES, "department": {item: path.split(" > ")[0] for item, path in AISLES.items()}}
CUSTOMERS = ["1", "002", "ann@x.org", "Bob", "5", "é6", "7", "8"]
TODAY = datetime.now(UTC).replace(tzinfo=None, hour=0, minute=0, second=0, microsecond=0)
LINE_SCHEMA = pa.schema(
    {
        "customer": pa.string(),
        "item": pa.string(),
        "day": pa.timestamp("us"),
        "value": pa.float64(),
        "quantity": pa.int64(),
    }
)
KEPT_FILTERS = ("offerable", "suppress", "never_because", "max_per_group", "cooldown", "max_contacts")
EXPORTED_OPTIONS = ("top", "all", "rank_by", "combine", "fallback", "since", "include_owned", "owned_within", "veto")

days = st.integers(1, 60).map(lambda age: TODAY - timedelta(days=age))
items = st.sampled_from(list(VALUES))
baskets = st.tuples(st.sampled_from(CUSTOMERS), st.sets(items, min_size=1, max_size=4), days)
listed_items = st.sampled_from([*VALUES, "fruit", "home", "food > dairy", "unknown"])
denied_customers = st.sampled_from(["1", "2", "ANN@X.ORG", "bob", "05", "É6", "nobody"])


def build_lists(**columns):
    return st.lists(st.fixed_dictionaries(columns), min_size=1, max_size=8)


OPTION_GROUPS = [
    st.fixed_dictionaries({"top": st.integers(1, 4)}) | st.just({"all": True, "fallback": "none"}),
    st.fixed_dictionaries({"rank_by": st.sampled_from(["lift", "support", "expected_value"])}),
    st.fixed_dictionaries({"combine": st.sampled_from(["best", "sum"])}),
    st.just({"fallback": "popular"}),
    st.fixed_dictionaries({"since": st.sampled_from(["10d", "30d"])}),
    st.sampled_from([{"include_owned": True}, {"owned_within": "14d"}]),
    st.sampled_from([{"veto": True}, {"not_left": True}, {"veto": True, "not_left": True}]),
    st.fixed_dictionaries({"rhs": st.sampled_from([["a"], ["fruit"], ["d", "g"]])}),
    st.fixed_dictionaries({"never_because": st.sampled_from([["A"], ["dairy"], ["b", "f"], "none"])}),
    st.fixed_dictionaries({"max_per_group": st.sampled_from([["aisle=1"], ["aisle=1", "department=2"], "none"])}),
    st.fixed_dictionaries({"min_score": st.sampled_from([0.07, 0.45, 1.1])}),
    st.fixed_dictionaries({"audience": st.integers(1, 5)}),
    st.just({"control": 0.4}),
    st.fixed_dictionaries({"keep": st.just(True), "batch_id": st.sampled_from(["x", "y", "z"])}),
    st.fixed_dictionaries({"cooldown": st.sampled_from(["7d", "40d", "none"])}),
    st.fixed_dictionaries({"max_contacts": st.sampled_from(["1/10d", "2/50d", "none"])}),
    st.fixed_dictionaries({"until": st.integers(0, 20).map(lambda age: TODAY - timedelta(days=age))}),
    st.fixed_dictionaries(
        {
            "suppress": st.just("none")
            | build_lists(customer=denied_customers).map(lambda rows: rows[:2])
            | build_lists(item=listed_items).map(lambda rows: rows[:2])
            | build_lists(customer=denied_customers, item=listed_items | st.none())
        }
    ),
    st.fixed_dictionaries(
        {
            "offerable": st.just("none")
            | build_lists(item=listed_items, value=st.sampled_from([None, 32, -2]))
            | build_lists(item=listed_items, max_offers=st.none() | st.integers(0, 3))
            | build_lists(customer=st.sampled_from([*CUSTOMERS, "2"]), item=listed_items)
        }
    ),
]


@st.composite
def score_options(draw):
    """Each group of options is given with a chance of one in four."""
    chooser, options = draw(st.randoms(use_true_random=True)), {}
    for group in OPTION_GROUPS:
        if chooser.random() < 0.25:
            options = draw(group) | options
    return options


def summarize(rows):
    offers = defaultdict(list)
    for row in sorted(rows, key=lambda row: row["rank"]):
        offers[row["customer"]].append((row["item"], row["source"], row["lhs"], row["score"], row["probability"]))
    return offers


def expect(offers):
    return {
        customer: [
            (
                each.item,
                each.source,
                each.lhs and ", ".join(each.lhs),
                pytest.approx(each.score),
                pytest.approx(each.probability),
            )
            for each in chosen
        ]
        for customer, chosen in offers.items()
    }


class WorkspaceMachine(RuleBasedStateMachine):
    scoring_count = 0

    def __init__(self, open_workspace, directory):
        super().__init__()
        self.resources, self.directory = ExitStack(), directory
        self.rs = open_workspace(self.resources)
        self.store, self.forgotten = Store(groups=GROUPS), set()
        self.filters, self.last_options, self.batches, self.offers, self.batch = {}, None, {}, None, None

    def teardown(self):
        self.resources.close()

    @initialize(lines=st.lists(baskets, min_size=12, max_size=25), is_live=st.booleans(), data=st.data())
    def start(self, lines, is_live, data):
        self.is_live, self.data = is_live, data
        self.rs.sql(
            "create table people as select * "
            "from (values ('5', 'old'), ('Bob', 'old'), ('7', 'young')) as t (customer, age)"
        )
        self.store.attributes = {"5": {"age=old"}, "Bob": {"age=old"}, "7": {"age=young"}}
        self.rs.sql("create table sales (customer text, item text, day timestamp, value float8, quantity integer)")
        # Every item is on sale before any --until, and is bought by a customer who is never forgotten.
        self.add_lines(
            [("regular", {item}, TODAY - timedelta(days=70 + index)) for index, item in enumerate(VALUES)] + lines
        )
        self.load()
        self.mine(by="basket", level=None, max_len=3)

    def add_lines(self, new_baskets):
        lines = {
            (customer, item, day) for customer, chosen, day in new_baskets for item in chosen
        } - self.store.purchases
        if lines:
            rows = ", ".join(
                f"('{customer}', '{item}', timestamp '{day}', {VALUES[item]}, 1)"
                for customer, item, day in sorted(lines)
            )
            self.rs.sql(f"insert into sales values {rows}")
        self.store.purchases |= {line for line in lines if fold_key(line[0]) not in self.forgotten}
        return sorted(lines)

    def build_frame(self, lines, quantity=1):
        rows = [
            (customer, item, day, float(quantity * VALUES[item]), quantity) for customer, item, day in sorted(lines)
        ]
        return pa.Table.from_pylist([dict(zip(LINE_SCHEMA.names, row, strict=True)) for row in rows], LINE_SCHEMA)

    @rule()
    def load(self):
        hierarchy = [
            {"item": item, "aisle": path.split(" > ")[1], "department": path.split(" > ")[0]}
            for item, path in AISLES.items()
        ]
        source = (
            {"table": "sales"}
            if self.is_live
            else {
                "files": pa.concat_tables(
                    [self.build_frame(self.store.purchases), self.build_frame(self.store.returns, -1)]
                )
            }
        )
        columns = {"customer": "customer", "item": "item", "time": "day", "value": "value", "quantity": "quantity"}
        self.rs.load(
            name="shop", attributes="people", hierarchy=pa.Table.from_pylist(hierarchy), guard=0, **source, **columns
        )

    @rule(lines=st.lists(baskets, min_size=1, max_size=3), customer=st.sampled_from(CUSTOMERS))
    def append_purchases(self, lines, customer):
        added = self.add_lines(lines)
        if self.is_live:
            self.rs.sql(f"delete from sales where customer = '{customer}' and item = 'a'")
            self.store.purchases = {line for line in self.store.purchases if line[:2] != (customer, "a")}
            self.store.returns = {line for line in self.store.returns if line[:2] != (customer, "a")}
        elif added:
            self.rs.load(self.build_frame(added), name="shop", append=True, guard=0)

    @precondition(lambda self: any(line[0] != "regular" for line in self.store.purchases))
    @rule()
    def return_item(self):
        customer, item, day = self.data.draw(
            st.sampled_from(sorted(line for line in self.store.purchases if line[0] != "regular"))
        )
        line = (customer, item, day + timedelta(hours=1))
        if line not in self.store.returns:
            self.store.returns.add(line)
            self.rs.sql(
                f"insert into sales values ('{customer}', '{item}', timestamp '{line[2]}', -{VALUES[item]}, -1)"
            )
            if not self.is_live:
                self.rs.load(self.build_frame([line], -1), name="shop", append=True, guard=0)

    def list_baskets(self, by, names):
        contents = defaultdict(set)
        for customer, item, day in self.store.purchases:
            contents[customer, day if by == "basket" else None] |= {names[item]} if item in names else set()
        return [basket | self.store.attributes.get(key[0], set()) for key, basket in contents.items()]

    @rule(
        by=st.sampled_from(["basket", "customer"]),
        level=st.sampled_from([None, None, "aisle"]),
        max_len=st.integers(2, 4),
    )
    def mine(self, by, level, max_len):
        self.rs.mine("shop", model="m", by=by, level=level, max_len=max_len, min_count=2, max_customer_share=1, guard=0)
        names = GROUPS[level] if level else {item: item for item in VALUES}
        leaves = {name: {item for item in names if names[item] == name} for name in names.values()}
        contents = self.list_baskets(by, names)
        leaves |= {name: {name} for basket in contents for name in basket if "=" in name}
        rules = [each for each in oracle.rules(contents, 2, 0.1, max_len) if "=" not in each.rhs]
        self.model = Model(rules, leaves, oracle.best_sellers(contents), self.get_values())

    def get_values(self):
        current = "version_id in (select version_id from stored_models)"
        return {
            row["item"]: row["value"] for row in self.rs.sql(f"select item, value from stored_items where {current}")
        }

    @rule(
        sides=st.lists(
            st.tuples(st.frozensets(items, max_size=3), items, st.booleans(), st.booleans()),
            min_size=3,
            max_size=12,
            unique=True,
        ),
        defaults=st.fixed_dictionaries(
            {
                "rank_by": st.sampled_from(["confidence", "lift"]),
                "combine": st.sampled_from(["best", "sum"]),
                "fallback": st.just("popular"),
            }
        ),
    )
    def import_rules(self, sides, defaults):
        contents = self.list_baskets("basket", {item: item for item in VALUES})
        rules = []
        for lhs, rhs, not_left, not_right in [*sides, (frozenset("h"), "g", False, False)]:
            left = [(lhs <= basket) != not_left for basket in contents]
            right = [(rhs in basket) != not_right for basket in contents]
            counts = (sum(map(min, left, right, strict=True)), sum(left), sum(right), len(contents))
            if lhs and rhs not in lhs and any(left):
                rules.append(oracle.Rule(tuple(sorted(lhs)), rhs, *counts, not_left, not_right))
        rules = list(dict.fromkeys(rules))
        forms = {
            (False, False): "positive",
            (False, True): "not right",
            (True, False): "not left",
            (True, True): "not both",
        }
        rows = [
            {"lhs": ";".join(each.lhs), "rhs": each.rhs, "form": forms[each.not_left, each.not_right], **defaults}
            for each in rules
        ]
        self.rs.import_(pa.Table.from_pylist(rows), model="m", recount="shop", guard=0)
        self.model = Model(
            rules, {item: {item} for item in VALUES}, oracle.best_sellers(contents), self.get_values(), defaults
        )

    @rule()
    def tune(self):
        """The oracle takes the fitted weights as given, and scores with them."""
        self.rs.tune("shop", model="m", guard=0)
        current = "version_id in (select version_id from stored_models)"
        (version,) = self.rs.sql(f"select * from stored_versions where {current}")
        stored_items = list(self.rs.sql(f"select * from stored_items where {current}"))
        rows = get_rules(self.rs)
        rules = [
            oracle.Rule(*sides, *(row[name] for name in ("n_both", "n_lhs", "n_rhs", "n_baskets")))
            for sides, row in rows.items()
        ]
        base_weights = {row["item"]: row["base_weight"] for row in stored_items}
        fit = version | {
            "rule_weights": {sides: row["rule_weight"] for sides, row in rows.items()},
            "base_weights": base_weights,
            "repeat_logits": {row["item"]: row["repeat_logit"] for row in stored_items},
            "repeats": json.loads(version["repeat_coefficients"] or "null"),
        }
        counts = {row["item"]: row["n"] for row in stored_items if row["n"] and not row["attribute"]}
        best_sellers = sorted(counts, key=lambda item: (-counts[item], item))
        fit["best_sellers"] = sorted(
            (item for item in base_weights if base_weights[item]), key=lambda item: (-base_weights[item], item)
        )
        defaults = {name: version[name] for name in ("rank_by", "combine", "fallback", "since")}
        self.model = Model(
            rules, {item: {item} for item in base_weights}, best_sellers, self.get_values(), defaults, fit
        )

    @rule(customer=st.sampled_from(CUSTOMERS[:3]))
    def forget(self, customer):
        self.rs.forget(customer, allow_unknown=True)
        self.forgotten.add(fold_key(customer))
        self.store.purchases = {line for line in self.store.purchases if line[0] != customer}
        self.store.returns = {line for line in self.store.returns if line[0] != customer}
        for batch in self.batches.values():
            batch.offers = {offer for offer in batch.offers if offer[0] != customer}
            batch.delivered = batch.delivered and batch.delivered & batch.offers
        if self.offers is not None:
            self.offers.pop(customer, None)
            assert summarize(self.rs.scores("m")) == expect(self.offers)

    @precondition(lambda self: self.offers is not None)
    @rule(top=st.integers(1, 2), customers=st.lists(st.sampled_from(CUSTOMERS), min_size=5, unique=True))
    def append_offers(self, top, customers):
        result = self.rs.append("m", to=pa.table({"id": customers}), key="id", top=top, min_match=0, guard=0)
        sent = {
            each: offers
            for each, offers in self.offers.items()
            if not is_control(each, self.last_options.get("control"))
        }
        assert [row["offer_1"] for row in result] == [
            sent[each][0].item if each in sent else None for each in customers
        ]
        if batch := self.batch:
            written = {offer for offer in batch.offers if offer[0] in customers and offer[1] <= top}
            batch.delivered = written | (batch.delivered or set())
        self.check_log()

    def write_list(self, option, rows):
        path = self.directory / f"{option}.csv"
        with path.open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, list(rows[0]))
            writer.writeheader()
            writer.writerows(rows)
        return path

    @invariant()
    def score_after_every_step(self):
        """First with the last options and --incremental, which must see every change. Then with new ones."""
        for options in (self.last_options, self.data.draw(score_options())):
            if options is not None:
                customer, item = self.data.draw(st.tuples(st.sampled_from(CUSTOMERS), items))
                self.score(options | {"incremental": True}, customer, item)

    def score(self, given, customer, item):
        if "a" not in self.model.leaves and given.get("rhs"):
            given = given | {"rhs": ["food > fruit"]}
        note(f"score {given}")
        arguments = {
            name: self.write_list(name, value) if name in ("offerable", "suppress") and value != "none" else value
            for name, value in given.items()
        }
        self.rs.score("m", guard=0, min_match=0, **arguments)
        type(self).scoring_count += 1
        self.last_options = given
        self.filters = {
            name: value for name in KEPT_FILTERS if (value := given.get(name, self.filters.get(name, "none"))) != "none"
        }
        options = {name: value for name, value in given.items() if name not in KEPT_FILTERS} | self.filters
        now = datetime.now(UTC).replace(tzinfo=None)
        self.batches.pop(options.get("batch_id"), None)
        self.offers = Scorer(self.store, self.model, options, list(self.batches.values()), now).compute_offers()
        assert summarize(self.rs.scores("m")) == expect(self.offers)
        self.batch = None
        if options.get("keep"):
            logged = {
                (each, rank, offer.item) for each, offers in self.offers.items() for rank, offer in enumerate(offers, 1)
            }
            self.batch = self.batches[options["batch_id"]] = Batch(options.get("until") or now, logged)
            self.check_log()
        self.check_recommend(options, customer, now)
        self.check_export(options)
        self.check_explain(options, customer, item)

    def check_log(self):
        rows = self.rs.sql("select batch_id, customer, rank, item from offer_history")
        expected = [(batch_id, *offer) for batch_id, batch in self.batches.items() for offer in batch.sent]
        assert sorted(tuple(row.values()) for row in rows) == sorted(expected)

    def check_recommend(self, options, customer, now):
        """recommend ranks by the model's own options, and applies the scoring's policy as of now."""
        policy = {name: options.get(name) for name in ("suppress", "never_because", "cooldown", "max_contacts")}
        if "offerable" in options:
            policy["offerable"] = [
                {name: row[name] for name in ("customer", "item") if name in row} for row in options["offerable"]
            ]
        scorer = Scorer(replace(self.store, returns=set()), self.model, policy, list(self.batches.values()), now)
        scorer.options["since"] = None
        is_blocked = (
            scorer.is_excluded(customer)
            or is_control(customer, options.get("control"))
            or fold_key(customer) in self.forgotten
        )
        expected = [] if is_blocked else scorer.list_candidates(customer)[:3]
        keys = {line[1] for line in self.store.purchases if line[0] == customer} | self.store.attributes.get(
            customer, set()
        )
        basket = ", ".join(f"'{key}'" for key in keys)
        rows = self.rs.sql(f"select * from recommend('m', array[{basket or "'none'"}], 3, '{customer}')")
        assert [(row["item"], row["probability"]) for row in rows] == [
            (each.item, pytest.approx(each.probability)) for each in expected
        ]

    def check_export(self, options):
        path = self.directory / "offers.sql"
        exported = {name: options[name] for name in EXPORTED_OPTIONS if name in options}
        source = {"table": "(select * from sales where quantity > 0) as lines", "time": "day"} if self.is_live else {}
        has_stock = any(
            row.get("max_offers") is not None for row in options.get("offerable", ()) if row["item"] != "unknown"
        )
        is_refused = bool(options.keys() & {"cooldown", "max_contacts", "max_per_group"})
        try:
            self.rs.export("m", output=path, **exported, **source)
        except rulescore.RulescoreError as error:
            if "cannot apply" in str(error) and (is_refused or has_stock):
                return
            raise
        assert not is_refused
        policy = {name: options.get(name) for name in ("offerable", "suppress", "never_because")}
        store = replace(self.store, returns=set(), attributes={}) if self.is_live else self.store
        offers = Scorer(store, self.model, exported | policy).compute_offers()
        sent = {each: chosen for each, chosen in offers.items() if not is_control(each, options.get("control"))}
        assert summarize(self.rs.sql(path.read_text("utf-8"))) == expect(sent)

    def check_explain(self, options, customer, item):
        until = options.get("until") or datetime.max
        if not any(line[0] == customer and line[2] < until for line in self.store.purchases):
            return
        item = item if item in self.model.leaves else "food > fruit"
        result = self.rs.explain("m", customer, item=item)
        offered = [offer.item for offer in self.offers.get(customer, ())]
        assert [offer["item"] for offer in result.summary["offers"]] == offered
        assert (
            f"{item} is offer {offered.index(item) + 1}," if item in offered else f"{item} was not offered"
        ) in result.text
        assert "have changed" not in result.text
        assert "new since" not in result.text


def test_every_channel_agrees_with_the_oracle(engine, request, tmp_path, monkeypatch):
    # Make a small store take the plans of a large one.
    for name, value in {"SHORTLIST_MATCHES": 8, "PROBE_LINES": 40, "FIRST_MARGIN": 1}.items():
        monkeypatch.setattr(f"rulescore.scoring.offers.{name}", value)

    def open_workspace(resources):
        if engine == "duckdb":
            return resources.enter_context(rulescore.connect(":memory:"))
        server_url, template = map(request.getfixturevalue, ("postgres_url", "postgres_template"))
        return rulescore.connect(resources.enter_context(create_database(server_url, template)))

    @seed(int(os.environ.get("RULESCORE_TEST_SEED", 0)))
    class Machine(WorkspaceMachine):
        def __init__(self):
            super().__init__(open_workspace, tmp_path)

    sequence_count = int(os.environ.get("RULESCORE_TEST_SEQUENCES", 2))
    run_state_machine_as_test(
        Machine,
        settings=settings(
            max_examples=sequence_count,
            stateful_step_count=int(os.environ.get("RULESCORE_TEST_STEPS", 6)),
            phases=[Phase.generate],
        ),
    )
    print(f"{Machine.scoring_count} scorings on {engine}")
    assert Machine.scoring_count
