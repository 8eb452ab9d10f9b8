"""Fit a ridge logistic regression. SQL sums the derivatives, and Python solves each Newton step's small system."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rulescore.db.runner import Relation, Runner

MAX_ITERATIONS = 25
TOLERANCE = 0.02
"""Newton's method converges quadratically, so after a step this small the error is far below the sampling error."""
MAX_STEP = 1.0
"""A longer step is scaled down, since Newton's method can diverge far from the optimum."""
PRIOR_RATE = 0.05
"""The share of positive labels that is assumed without examples. It has the weight of one example."""
DIGITS = 6
"""Rounding removes the effect of the order in which an engine adds floats."""


@dataclass(frozen=True)
class Regression:
    intercept: float
    coefficients: Mapping[str, float]


def fit_regression(
    db: Runner, examples: Relation, prior: Mapping[str, float], penalty: float, fixed: Sequence[str] = ()
) -> Regression:
    """Maximize the log likelihood less `penalty` / 2 times the squared distance of the coefficients from `prior`.

    `prior` names the feature columns. Those in `fixed` keep their prior. The penalty makes the optimum finite and
    unique, even with collinear features, one label only, or no examples.
    """
    total_weight, positive_weight, mean_offset, *means = map(
        float, db.fetch_row("evaluation/regression:summarize_examples", examples=examples, coefficients=prior)
    )
    rate = (positive_weight + PRIOR_RATE) / (total_weight + 1)
    start = [math.log(rate / (1 - rate)) - mean_offset, *prior.values()]
    penalties = [1.0, *(1e12 if feature in fixed else penalty for feature in prior)]

    def build_regression(parameters: Sequence[float]) -> Regression:
        """The first of `parameters` is the intercept at the features' means."""
        slopes = [round(slope, DIGITS) for slope in parameters[1:]]
        intercept = round(parameters[0] - math.sumprod(slopes, means), DIGITS)
        return Regression(intercept, dict(zip(prior, slopes, strict=True)))

    parameters = start
    for _ in range(MAX_ITERATIONS if total_weight else 0):
        current = build_regression(parameters)
        sums = iter(
            db.fetch_row(
                "evaluation/regression:sum_derivatives",
                examples=examples,
                intercept=current.intercept,
                coefficients=current.coefficients,
                means=dict(zip(prior, means, strict=True)),
            )
        )
        gradient = [
            next(sums) - weight * (value - initial)
            for weight, value, initial in zip(penalties, parameters, start, strict=True)
        ]
        hessian = [
            [next(sums) + each * (column == row) for column in range(row + 1)] for row, each in enumerate(penalties)
        ]
        step = solve_symmetric_system(hessian, gradient)
        length = max(map(abs, step))
        parameters = [value + delta / max(1, length / MAX_STEP) for value, delta in zip(parameters, step, strict=True)]
        if length < TOLERANCE:
            break
    return build_regression(parameters)


def solve_symmetric_system(lower_triangle: Sequence[Sequence[float]], vector: Sequence[float]) -> list[float]:
    """Solve a positive definite system by Gauss-Jordan elimination, which needs no pivoting for such a matrix."""
    indexes = range(len(vector))
    rows = [
        [*(lower_triangle[max(row, column)][min(row, column)] for column in indexes), vector[row]] for row in indexes
    ]
    for pivot in indexes:
        pivot_row = [value / rows[pivot][pivot] for value in rows[pivot]]
        rows = [[value - row[pivot] * other for value, other in zip(row, pivot_row, strict=True)] for row in rows]
        rows[pivot] = pivot_row
    return [row[-1] for row in rows]
