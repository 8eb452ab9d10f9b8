"""Seeded stores whose best settings are known by construction. Each line is (customer, basket, item, time)."""

import random
from datetime import datetime, timedelta

OPENING = datetime(2024, 1, 1)


def get_day(number):
    return OPENING + timedelta(days=number)


def generate_store(seed, n_customers, n_visits, days, n_groups=8, group_size=8, basket_size=3, season=None):
    """Each customer mostly buys from one group of items.

    With `season`, the items are dealt into new groups after that day, so older baskets mislead.
    With a `basket_size` of 1, the groups show only in customers' histories.
    """
    draw = random.Random(seed)
    items = [f"i{number}" for number in range(n_groups * group_size)]
    dealt = draw.sample(items, len(items))
    weights = [1 / (rank + 2) for rank in range(group_size)]
    lines = []
    for customer in range(n_customers):
        group = draw.randrange(n_groups) * group_size
        for visit in range(n_visits):
            when = draw.uniform(0, days)
            liked = (dealt if season and when >= season else items)[group : group + group_size]
            basket = {
                draw.choices(liked, weights)[0] if draw.random() < 0.8 else draw.choice(items)
                for _ in range(basket_size)
            }
            time = get_day(when).replace(microsecond=0)
            lines += [(f"c{customer}", f"b{customer}-{visit}", item, time) for item in sorted(basket)]
    return lines
