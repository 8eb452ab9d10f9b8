"""Recommenders to compare tuned offers with. Each yields a score matrix per setting, of customers by items."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
from scipy import sparse

type Scores = Iterator[tuple[str, np.ndarray]]

HALF_LIFE_DAYS = (7, 14, 30, 60, 120, np.inf)


@dataclass
class History:
    """The purchases before a cutoff: one element per basket and item, oldest first."""

    customers: np.ndarray
    baskets: np.ndarray
    items: np.ndarray
    age_days: np.ndarray
    shape: tuple[int, int]
    columns: np.ndarray
    """The items that may be offered, which are the columns of a score matrix."""

    def sum_lines(self, weights: np.ndarray) -> sparse.csr_array:
        return sparse.csr_array((weights.astype(np.float32), (self.customers, self.items)), self.shape)

    @cached_property
    def is_last_purchase(self) -> np.ndarray:
        keys = self.customers * self.shape[1] + self.items
        _, reversed_indexes = np.unique(keys[::-1], return_index=True)
        return np.isin(np.arange(len(keys)), len(keys) - 1 - reversed_indexes)

    def decay_purchases(self, half_life_days: float) -> np.ndarray:
        """Weigh each customer's item by the age of its last purchase."""
        return self.sum_lines(self.is_last_purchase * 0.5 ** (self.age_days / half_life_days))[
            :, self.columns
        ].toarray()


def score_best_sellers(history: History) -> Scores:
    for half_life in HALF_LIFE_DAYS:
        buyers = history.decay_purchases(half_life).sum(axis=0)
        yield f"half-life {half_life} days", np.broadcast_to(buyers, (history.shape[0], len(buyers)))


def score_personal_frequency(history: History) -> Scores:
    """Ties go to the item that was bought last, and best sellers fill short lists."""
    counts = history.sum_lines(np.ones(len(history.items)))[:, history.columns].toarray().astype(float)
    recency = history.decay_purchases(30)
    yield "", counts + recency / 2 + 1e-6 * recency.mean(axis=0, dtype=float)


def score_ease(history: History) -> Scores:
    """Steck (2019), on time-decayed purchases."""
    inputs = {half_life: history.decay_purchases(half_life) for half_life in (15, 30, 60, 90, np.inf)}
    for half_life in (15, 30, 60):
        gram = inputs[half_life].T @ inputs[half_life]
        for penalty in (30, 100, 200, 500):
            inverse = np.linalg.inv(gram + penalty * np.eye(len(gram), dtype=np.float32))
            weights = -inverse / np.diag(inverse)
            np.fill_diagonal(weights, 0)
            for history_half_life in (90, np.inf):
                setting = f"half-life {half_life} days, of histories {history_half_life}, penalty {penalty}"
                yield setting, inputs[history_half_life] @ weights


def score_tifu_knn(history: History, group_count: int = 7) -> Scores:
    """Hu et al. (2020): a customer's twice-decayed item frequencies, blended with their nearest neighbours'."""
    _, first_lines, basket_indexes = np.unique(history.baskets, return_index=True, return_inverse=True)
    owners = history.customers[first_lines]
    newest_first = np.lexsort((-first_lines, owners))
    later_baskets = np.empty(len(owners), int)
    later_baskets[newest_first] = np.arange(len(owners)) - np.searchsorted(owners[newest_first], owners[newest_first])
    basket_counts = np.bincount(owners)[owners]
    group_counts = np.minimum(basket_counts, group_count)
    later_groups = later_baskets * group_counts // basket_counts
    group_keys = owners * group_count + later_groups
    group_sizes = np.bincount(group_keys)[group_keys]

    for basket_decay, group_decay in product((0.9, 1.0), (0.7, 0.9)):
        weights = basket_decay**later_baskets / group_sizes * group_decay**later_groups / group_counts
        vectors = history.sum_lines(weights[basket_indexes])
        products = (vectors @ vectors.T).toarray()
        distances = np.diag(products) - 2 * products  # Less each row's own norm, which does not change its order.
        np.fill_diagonal(distances, np.inf)
        order, own = np.argsort(distances, axis=1), vectors[:, history.columns].toarray()
        for neighbour_count in (100, 300, 900):
            is_neighbour = np.zeros_like(distances)
            np.put_along_axis(is_neighbour, order[:, :neighbour_count], 1 / neighbour_count, axis=1)
            neighbours = is_neighbour @ own
            for alpha in (0.1, 0.3, 0.5, 0.7, 0.9):
                setting = f"decays {basket_decay} and {group_decay}, {neighbour_count} neighbours, alpha {alpha}"
                yield setting, alpha * own + (1 - alpha) * neighbours
