"""The Newton steps in SQL, against a general-purpose optimizer."""

import numpy as np
import pytest
from scipy.optimize import minimize

from rulescore.db.connecting import Access, open_runner
from rulescore.db.runner import RunContext
from rulescore.db.templates import Sql
from rulescore.evaluation.regression import fit_regression
from rulescore.options.database import Settings

PRIOR = {"a": 1.0, "b": -1.0}


def select_examples(labels, weights, offsets, features):
    rows = np.column_stack([labels, weights, offsets, features])
    values = ", ".join(f"({', '.join(f'cast({value} as float8)' for value in row)})" for row in rows)
    return Sql(f"(select * from (values {values}) as examples (label, weight, logit_offset, a, b))")


def test_the_fit_is_the_penalized_optimum_and_stays_finite_on_degenerate_examples(database):
    draw = np.random.default_rng(0)
    features, weights, offsets = draw.normal(3, 2, (300, 2)), draw.uniform(0.5, 2, 300), draw.normal(0, 0.5, 300)
    labels = draw.random(300) < 1 / (1 + np.exp(4 - offsets - features @ [-0.5, 2]))

    def compute_loss(parameters):
        logits = parameters[0] + offsets + features @ parameters[1:]
        penalty = 5 / 2 * ((parameters[1:] - list(PRIOR.values())) ** 2).sum()
        return weights @ (np.logaddexp(0, logits) - labels * logits) + penalty

    with open_runner(Settings.from_values(db=database), RunContext(), Access.READ) as db:
        examples = select_examples(labels, weights, offsets, features)
        fit = fit_regression(db, examples, PRIOR, penalty=5)
        fixed = fit_regression(db, examples, PRIOR, penalty=5, fixed=["a"])
        no_positives = select_examples(labels * 0, weights, offsets, features[:, [0, 0]])
        degenerate = fit_regression(db, no_positives, PRIOR, penalty=5)
    expected = minimize(compute_loss, np.zeros(3)).x
    assert [fit.intercept, *fit.coefficients.values()] == pytest.approx(expected, rel=0.03)
    assert fixed.coefficients["a"] == 1 != fixed.coefficients["b"]
    assert -15 < degenerate.intercept < -5
    assert degenerate.coefficients == pytest.approx(PRIOR, abs=0.05)
