"""Keep the rules whose sides are positively associated at a significance level."""

from math import comb

from rulescore.db.runner import Relation, Runner, WorkTable
from rulescore.db.templates import Sql
from rulescore.errors import RulescoreError
from rulescore.mining.baskets import Baskets
from rulescore.mining.constraints import ItemConstraints
from rulescore.mining.customer_counts import CustomerCounts
from rulescore.mining.lattice import Lattice
from rulescore.options.base import format_flag
from rulescore.options.mining import Mining

DEFAULT_MAX_P = 0.05
"""The significance level of negated rules without --max-p."""
MIN_EXPECTED_COUNT = 5
"""The chi-square test is inaccurate if an expected count is lower."""
MAX_TEST_COUNT = 10**300
CORRECTION_NAMES = frozendict(holm="Holm's method", bh="the Benjamini-Hochberg method")


def check_sample_bias(constraints: ItemConstraints, options: Mining) -> None:
    """Raise if rules would be tested on a sample, which biases each test whose right side is not its target."""
    strata, roles = constraints.baskets.strata, constraints.roles
    option = next((name for name in ("max_p", "negative", "select") if getattr(options, name)), None)
    if not (option and strata):
        return
    if roles.db.fetch_rows("mining/significance:find_non_target_rhs", roles=roles, target=strata.target):
        raise RulescoreError(
            f"{format_flag(option)} tests rules, and a sample biases the test unless the right side is its target.\n"
            f'Use --rhs "{strata.target}" and no other, or mine the dataset that it was drawn from.',
            option=format_flag(option),
        )


def filter_significant_rules(
    constraints: ItemConstraints, lattice: Lattice, rules: WorkTable, options: Mining
) -> tuple[WorkTable, str]:
    """Return the significant `rules`, and a description of the test."""
    db, baskets = rules.db, constraints.baskets
    db.report_progress("Testing rules")
    test_count = _count_possible_rules(constraints.roles, lattice.min_weight, options.max_len)
    correction = "with no correction for multiple tests"
    if options.correct in CORRECTION_NAMES:
        formatted_count = f"{test_count:,}" if test_count < 10**12 else f"{test_count:.1e}"
        correction = f"corrected by {CORRECTION_NAMES[options.correct]} for {formatted_count} possible rules"
    with db.open_table_scope() as scope:
        tables = db.render_subquery("mining/significance:list_contingency_tables", rules=rules, baskets=baskets)
        significant = _run_tests(db, tables, test_count, options)
        if significant.row_count and baskets.totals.max_customer_baskets > 1:
            significant = _run_tests(db, _scale_by_design_effect(baskets, lattice, significant), test_count, options)
        return scope.keep(significant), f"Significant at {options.max_p or DEFAULT_MAX_P:g}, {correction}"


def _count_possible_rules(roles: WorkTable, min_weight: int, max_len: int) -> int:
    """Count all rules over the frequent items. Counting only the frequent rules would ignore their selection."""
    role_counts = roles.db.fetch_rows("mining/significance:count_roles", roles=roles, min_weight=min_weight)
    lhs_count = sum(role.item_count for role in role_counts if role.allows_lhs)
    optional_count = lhs_count - sum(role.item_count for role in role_counts if role.is_required)
    total = 0
    for rhs in (role for role in role_counts if role.allows_rhs):
        other_lhs_count = lhs_count - rhs.allows_lhs
        other_optional_count = optional_count - (rhs.allows_lhs and not rhs.is_required)
        for size in range(1, min(max_len - 1, other_lhs_count) + 1):
            total += rhs.item_count * (comb(other_lhs_count, size) - comb(other_optional_count, size))
            if total > MAX_TEST_COUNT:
                return MAX_TEST_COUNT
    return total


def _run_tests(db: Runner, tables: Relation, test_count: int, options: Mining) -> WorkTable:
    tests = db.materialize_step(
        "mining/significance:run_chi_square_tests", tables=tables, min_expected=MIN_EXPECTED_COUNT
    )
    sparse_tables = db.render_subquery("mining/significance:select_sparse_tables", tests=tests)
    return db.materialize_step(
        "mining/significance:select_significant_rules",
        tests=tests,
        exact_tests=db.materialize_step("mining/significance:run_exact_tests", tables=sparse_tables),
        test_count=float(test_count),
        max_p=options.max_p or DEFAULT_MAX_P,
        correction=Sql(options.correct),
    )


def _scale_by_design_effect(baskets: Baskets, lattice: Lattice, rules: WorkTable) -> WorkTable:
    """Return the contingency tables of `rules`, each divided by the design effect of clustering by customer."""
    db, model_db = baskets.db, rules.db
    counts = CustomerCounts(baskets, lattice.min_weight, min_count=1)
    tables = model_db.render_subquery("mining/significance:list_contingency_tables", rules=rules, baskets=baskets)
    sides = model_db.materialize_step("mining/significance:list_tested_sides", tables=tables)
    members = model_db.materialize_step(
        "mining/significance:list_lhs_members",
        subset_edges=lattice.subset_edges,
        item_summaries=counts.item_summaries,
        sides=sides,
    )
    sides, members = db.transfer_table(sides), db.transfer_table(members)
    items = db.render_subquery("mining/significance:list_tested_items", members=members, sides=sides)
    lhs_bitmaps, item_bitmaps = counts.intersect_bitmaps(members, items)
    with db.engine.force_join_order():
        covariances = db.materialize_step(
            "mining/significance:sum_covariances",
            sides=sides,
            lhs_blocks=db.materialize_step("mining/significance:count_lhs_blocks", lhs_bitmaps=lhs_bitmaps),
            item_bitmaps=item_bitmaps,
            customer_items=counts.customer_items,
            repeat_baskets=counts.repeat_baskets,
        )
    return model_db.materialize_step(
        "mining/significance:scale_contingency_tables", tables=tables, covariances=model_db.transfer_table(covariances)
    )
