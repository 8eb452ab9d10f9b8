"""95% confidence intervals, from totals that SQL has summed."""

import math
from dataclasses import dataclass
from decimal import Decimal

Z = 1.959963984540054
DIGITS = 6


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float

    def to_columns(self, name: str) -> dict[str, float]:
        figures = {name: self.value, f"{name}_low": self.low, f"{name}_high": self.high}
        return {column: round(figure, DIGITS) for column, figure in figures.items()}

    def clamp_interval(self, minimum: float, maximum: float) -> Estimate:
        return Estimate(self.value, max(self.low, minimum), min(self.high, maximum))

    def __sub__(self, other: Estimate) -> Estimate:
        """The difference of independent estimates: Newcombe's interval for shares, the normal one for means."""
        value = self.value - other.value
        return Estimate(
            value,
            value - math.hypot(self.value - self.low, other.high - other.value),
            value + math.hypot(self.high - self.value, other.value - other.low),
        )

    def format_points(self) -> str:
        return f"{self.value * 100:+.1f} points (95% interval {self.low * 100:+.1f} to {self.high * 100:+.1f})"


def compute_wilson_interval(success_count: float, trial_count: float) -> Estimate:
    """Wilson's interval for a share, which holds for few trials and for shares near 0 or 1."""
    share = success_count / trial_count
    center = (success_count + Z**2 / 2) / (trial_count + Z**2)
    half_width = Z * math.sqrt(max(success_count * (1 - share), 0) + Z**2 / 4) / (trial_count + Z**2)
    return Estimate(share, center - half_width, center + half_width).clamp_interval(0.0, 1.0)


def compute_mean_interval(total: Decimal | float, sum_of_squares: Decimal | float, count: int) -> Estimate:
    mean = float(total) / count
    return compute_normal_interval(mean, (float(sum_of_squares) / count - mean**2) / count, count)


def compute_normal_interval(mean: float, variance: float, count: int) -> Estimate:
    """`variance` is that of the mean of `count` observations, before Bessel's correction. One gives no bounds."""
    half_width = Z * math.sqrt(max(variance, 0) * count / (count - 1)) if count > 1 else math.inf
    return Estimate(mean, mean - half_width, mean + half_width)
