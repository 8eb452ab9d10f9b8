"""Generate the files of a grocery store."""

import random
from collections.abc import Iterator
from datetime import datetime, timedelta

AISLES = {
    ("dairy", "fresh"): "whole milk 1.2, butter 2.4, eggs 2.8, yogurt 0.9, cheddar 3.5, parmesan 4.6, mozzarella 1.4, "
    "oat drink 1.9, sour cream 1.1, feta 2.2",
    ("produce", "fresh"): "bananas 1.1, apples 2.1, tomatoes 1.8, onions 0.9, basil 1.3, avocados 2.5, limes 1.0, "
    "potatoes 1.7, cucumber 0.8, mushrooms 1.6, ginger 0.7, berries 3.2",
    ("bakery", "fresh"): "bread 1.9, burger buns 1.5, tortillas 1.7, croissants 2.3",
    ("meat and fish", "fresh"): "minced beef 4.9, chicken 5.8, bacon 3.1, sausages 3.6, salmon 6.9, tofu 2.4",
    ("cooking", "pantry"): "pasta 1.1, tomato sauce 1.6, rice 1.8, risotto rice 2.7, olive oil 6.5, truffle oil 11.9, "
    "flour 1.0, sugar 1.1, baking powder 0.8, coconut milk 1.5, curry paste 2.2, soy sauce 2.0, noodles 1.3, "
    "ketchup 2.1, black beans 0.9, olives 2.3",
    ("breakfast", "pantry"): "coffee 5.5, coffee filters 1.4, tea 2.6, muesli 3.0, honey 4.2, jam 2.2",
    ("snacks", "pantry"): "crisps 1.7, tortilla chips 1.8, salsa 2.0, chocolate 1.9, biscuits 1.5, peanuts 1.6",
    ("drinks", "drinks"): "beer 6.4, red wine 8.9, white wine 7.9, cola 1.8, orange juice 2.3, gin 17.5, tonic 1.6",
    ("baby", "household"): "nappies 9.9, baby wipes 1.9, baby food 1.3",
    ("home", "household"): "washing-up liquid 1.7, sponges 1.2, charcoal 5.9, cat food 4.4, cat litter 5.2",
}
TRIPS = [
    "pasta, tomato sauce, parmesan, minced beef, basil, red wine",
    "tortillas, black beans, salsa, sour cream, avocados, limes",
    "flour, sugar, eggs, butter, baking powder, chocolate",
    "curry paste, coconut milk, rice, chicken, ginger",
    "noodles, soy sauce, tofu, ginger, mushrooms",
    "burger buns, minced beef, ketchup, cheddar, charcoal, beer",
    "muesli, yogurt, berries, honey, oat drink",
    "coffee, coffee filters, whole milk, croissants, biscuits",
    "bread, butter, jam, tea, orange juice",
    "bacon, eggs, sausages, bread, mushrooms",
    "nappies, baby wipes, baby food, bananas, beer",
    "beer, crisps, peanuts, cola, tortilla chips",
    "feta, olives, cucumber, tomatoes, olive oil",
    "mozzarella, tomatoes, basil, olive oil",
    "gin, tonic, limes",
    "cat food, cat litter",
    "washing-up liquid, sponges",
    "salmon, potatoes, white wine, sour cream",
    "risotto rice, parmesan, mushrooms, white wine, truffle oil",
]
"""Items that are bought together, the most probable first."""
STAPLES = ["whole milk", "bread", "bananas", "eggs", "apples", "onions", "potatoes"]
CITIES = ["Bristol", "Cardiff", "Glasgow", "Leeds", "Norwich"]
CUSTOMERS = range(10001, 12001)

type Rows = list[tuple[object, ...]]


def generate_files() -> dict[str, Rows]:
    """Return the rows of each file, headers included."""
    generator = random.Random(2025)
    catalog = {
        product: (float(price), *aisle)
        for aisle, products in AISLES.items()
        for product, _, price in (each.rpartition(" ") for each in products.split(", "))
    }
    header = ("order_id", "ordered_at", "customer_id", "product", "description", "quantity", "price")
    orders: Rows = [header]
    for number, (time, customer, products) in enumerate(sorted(_generate_orders(generator, list(catalog))), 500001):
        for product in products:
            quantity = -1 if generator.random() < 0.005 else generator.choice([1, 1, 1, 2, 2, 3])
            orders.append((number, time, customer, product, product.capitalize(), quantity, catalog[product][0]))
    return {
        "orders.csv": orders,
        "customers.csv": [("customer_id", "city"), *((each, generator.choice(CITIES)) for each in CUSTOMERS)],
        "products.csv": [("product", "category", "department"), *((name, *row[1:]) for name, row in catalog.items())],
    }


def _generate_orders(generator: random.Random, products: list[str]) -> Iterator[tuple[datetime, int, list[str]]]:
    """Each customer has a few staples and habits, and each order serves one or two of them."""
    trips = [trip.split(", ") for trip in TRIPS]
    for customer in CUSTOMERS:
        habits = generator.choices(trips, [2 - index / len(trips) * 1.5 for index in range(len(trips))], k=3)
        staples = generator.sample(STAPLES, 2)
        for _ in range(1 + int(generator.expovariate(1 / 5))):
            basket = {each for each in staples if generator.random() < 0.3} | {generator.choice(products)}
            for trip in generator.sample(habits, generator.choice([1, 1, 2])):
                basket |= {item for index, item in enumerate(trip) if generator.random() < 0.8 * 0.78**index}
            time = datetime(2025, 1, 1, 8) + timedelta(days=generator.randrange(365), minutes=generator.randrange(720))
            yield time, customer, sorted(basket)
