"""Derive the requested rules from the lattice."""

from rulescore.db.runner import Relation, WorkTable
from rulescore.errors import RulescoreError, format_count
from rulescore.mining.constraints import ItemConstraints
from rulescore.mining.customer_counts import drop_dominated_rules
from rulescore.mining.lattice import Lattice
from rulescore.mining.significance import MIN_EXPECTED_COUNT, filter_significant_rules
from rulescore.mining.support_counting import count_itemsets
from rulescore.options.mining import Mining


class RuleGenerator:
    """Generates rules with the columns of the macro rule_columns, and `redundant`."""

    def __init__(self, constraints: ItemConstraints, lattice: Lattice, options: Mining) -> None:
        self.db, self.baskets = lattice.itemsets.db, constraints.baskets
        self.constraints, self.lattice, self.options = constraints, lattice, options
        self.notes: list[str] = []
        self.dominated_count = 0
        """The number of rules that --max-customer-share dropped."""
        self._values = {
            "baskets": self.baskets,
            "lattice": lattice,
            "total_weight": self.baskets.weight,
            "min_weight": lattice.min_weight,
            "min_confidence": options.min_confidence,
            "min_lift": options.min_lift,
            "min_expected": MIN_EXPECTED_COUNT,
        }

    def generate_rules(self) -> WorkTable:
        db, options = self.db, self.options
        db.report_progress("Generating rules")
        with db.open_table_scope() as scope:
            candidates = self._render_subquery("mining/rules:list_positive_rules")
            if options.select:
                strongest = self._render_subquery("mining/rules:select_strongest_splits", rules=candidates)
                forms = self._render_subquery("mining/rules:list_forms", rules=strongest)
                candidates = self._render_subquery("mining/rules:select_best_forms", forms=forms)
            with db.engine.force_join_order():
                rules = self._materialize_step("mining/rules:filter_rules", rules=candidates)
            rules = self._drop_dominated_rules(rules)
            if options.max_p:
                rules = self._filter_significant_rules(rules, "rule")
            if options.negative:
                rules = db.materialize_step("catalog:union_all", relations=[rules, self._generate_negated_rules()])
            return scope.keep(self._flag_redundant_rules(rules))

    def _drop_dominated_rules(self, rules: WorkTable) -> WorkTable:
        max_share = self.options.max_customer_share
        remaining = drop_dominated_rules(self.baskets, self.lattice, rules, max_share)
        self.dominated_count = rules.row_count - remaining.row_count
        if self.dominated_count:
            self.notes.append(
                f"Dropped {format_count(self.dominated_count, 'rule')} of whose baskets one customer has more than "
                f"{max_share * 100:g}%. --max-customer-share 1 keeps them."
            )
        return remaining

    def _generate_negated_rules(self) -> WorkTable:
        """Negate the rules of frequent itemsets, and those of the rare pairs, among which substitutes are."""
        db, max_itemsets = self.db, self.options.max_itemsets
        db.report_progress("Counting pairs that are rarely bought together")
        rare_pairs = self._render_subquery(
            "mining/rules:list_rare_pairs",
            roles=self.constraints.roles,
            related_items=self.baskets.related_items,
            max_len=self.options.max_len,
        )
        pairs = db.materialize_step("catalog:limit_rows", query=rare_pairs, limit=2 * max_itemsets + 1)
        if pairs.row_count > 2 * max_itemsets:
            raise RulescoreError(
                f"--negative would count more than {max_itemsets:,} pairs of frequent items.\n"
                "Raise the support, restrict the search with --rhs, or raise --max-itemsets."
            )
        counts = count_itemsets(db, self.baskets, self._render_subquery("mining/rules:list_pair_members", pairs=pairs))
        rare_rules = self._render_subquery("mining/rules:list_rare_rules", pairs=pairs, counts=counts)
        rules = db.render_subquery(
            "catalog:union_all", relations=[self._render_subquery("mining/rules:list_positive_rules"), rare_rules]
        )
        forms = self._render_subquery(
            "mining/rules:list_forms", rules=self._render_subquery("mining/rules:select_testable_rules", rules=rules)
        )
        return self._filter_significant_rules(
            self._materialize_step("mining/rules:filter_negated_rules", forms=forms), "negated rule"
        )

    def _filter_significant_rules(self, rules: WorkTable, noun: str) -> WorkTable:
        significant, description = filter_significant_rules(self.constraints, self.lattice, rules, self.options)
        self.notes.append(f"{description}: {significant.row_count:,} of {format_count(rules.row_count, noun)}.")
        return significant

    def _flag_redundant_rules(self, rules: WorkTable) -> WorkTable:
        levels: list[WorkTable] = []
        with self.db.engine.force_join_order():
            for size in range(3, self.lattice.max_size + 1):
                previous_level = levels[-1] if levels else None
                levels.append(
                    self._materialize_step(
                        "mining/rules:propagate_confidence", rules=rules, size=size, previous_level=previous_level
                    )
                )
            return self._materialize_step(
                "mining/rules:flag_redundant_rules",
                rules=rules,
                subset_confidences=self.db.render_subquery("catalog:union_all", relations=levels) if levels else None,
                non_redundant=self.options.non_redundant,
            )

    def _render_subquery(self, step: str, **values: object) -> Relation:
        return self.db.render_subquery(step, **self._values, **values)

    def _materialize_step(self, step: str, **values: object) -> WorkTable:
        return self.db.materialize_step(step, **self._values, **values)
