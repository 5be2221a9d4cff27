"""A synthetic shop export: baskets, repeat purchases, guests, returns and product launches."""

import os
from pathlib import Path

import numpy as np
import pyarrow as pa

from rbm_tf.data.output import write_table
from rbm_tf.errors import InputError

NOTE = "This is the synthetic shop: its customers, products and invoices are generated."

# A basket is mostly of one category and style, so that recommendations are easy to check by eye.
_CATEGORIES = {
    "Baking": "Whisk,Cake Tin,Rolling Pin,Piping Bag,Cookie Cutter",
    "Bath": "Towel,Soap Dish,Bath Mat,Sponge,Toothbrush Mug",
    "Candles": "Candle,Lantern,Tea Light,Snuffer,Matchbox",
    "Coffee": "Cafetiere,Grinder,Espresso Cup,Filter Pack,Milk Jug",
    "Garden": "Trowel,Plant Pot,Watering Can,Seed Tin,Twine",
    "Party": "Bunting,Balloon Pack,Paper Plate,Napkin,Party Hat",
    "Pets": "Collar,Food Bowl,Chew Toy,Pet Blanket,Lead",
    "Picnic": "Hamper,Flask,Lunch Box,Picnic Rug,Cool Bag",
    "Stationery": "Notebook,Pencil Set,Envelope Pack,Sticker Sheet,Diary",
    "Tea": "Teapot,Teacup,Strainer,Tea Caddy,Tea Cosy",
}
_STYLES = ("Coastal", "Floral", "Gingham", "Nordic", "Polka Dot", "Rustic", "Vintage", "Woodland")
_SIZES = ("", "Small ", "Large ")
_ATTRIBUTE_SHAPE = len(_SIZES), len(_CATEGORIES), len(_STYLES), 5  # the last axis is the noun
_MAX_PRODUCT_COUNT = int(np.prod(_ATTRIBUTE_SHAPE))
_START_TIME = np.datetime64("2024-01-01T00:00:00")
_DAY_COUNT, _DAY_SECONDS = 365, 86_400
_OPENING_SECONDS = (8 * 3600, 20 * 3600)
_DISCONTINUED_FRACTION, _LAUNCHED_FRACTION, _UNSOLD_FRACTION = 0.05, 0.3, 0.03  # of the products
_LAUNCH_BOOST, _LAUNCH_DECAY_DAYS = 3.0, 30
_CATEGORY_BOOST, _STYLE_BOOST = 60.0, 6.0  # odds multipliers for products that match the basket
_REPURCHASE_PROBABILITY = 0.33  # per line of a returning customer, excluding repeats by chance
_GUEST_PROBABILITY, _RETURN_PROBABILITY = 0.08, 0.02  # per invoice, and per line


def generate(
    customers: int = 1_000, products: int = 400, invoices: int = 7_000, seed: int = 0
) -> tuple[pa.Table, pa.Table]:
    """Returns a year's invoice lines, oldest first, and the product table, drawn from `seed`.

    `customers`, `products` and `invoices` are counts.
    """
    if min(customers, invoices) < 2 or not 50 <= products <= _MAX_PRODUCT_COUNT:
        raise InputError(
            f"A shop needs 2 customers, 2 invoices and 50 to {_MAX_PRODUCT_COUNT:,} products."
        )
    rng = np.random.default_rng(seed)
    shop = _ShopSimulator(rng, products)
    favorite_categories = rng.integers(len(_CATEGORIES), size=(customers, 3))
    favorite_styles = rng.integers(len(_STYLES), size=customers)
    activity = rng.lognormal(0, 0.8, customers)
    buyers = rng.choice(customers, invoices, p=activity / activity.sum())
    days = rng.integers(_DAY_COUNT, size=invoices)
    times = np.sort(_DAY_SECONDS * days + rng.integers(*_OPENING_SECONDS, invoices))
    histories: list[list[int]] = [[] for _ in range(customers)]
    lines = []
    for invoice, (buyer, time) in enumerate(zip(buyers, times, strict=True), 100_001):
        is_guest = rng.random() < _GUEST_PROBABILITY
        customer, history = (None, []) if is_guest else (f"C{buyer + 1:04}", histories[buyer])
        category = rng.choice(favorite_categories[buyer], p=[0.55, 0.3, 0.15])
        basket = shop.sample_basket(time / _DAY_SECONDS, category, favorite_styles[buyer], history)
        history += basket
        for product in basket:
            quantity = int(rng.geometric(0.55))
            return_time = time + _DAY_SECONDS * rng.integers(2, 15)
            lines.append((time, str(invoice), customer, shop.ids[product], quantity))
            if rng.random() < _RETURN_PROBABILITY and return_time < _DAY_COUNT * _DAY_SECONDS:
                lines.append((return_time, f"R{invoice}", customer, shop.ids[product], -quantity))
    seconds, *columns = zip(*sorted(lines, key=lambda line: line[0]), strict=True)
    dates = np.char.replace((_START_TIME + np.array(seconds)).astype(str), "T", " ")
    names = ["invoice", "customer", "product", "quantity", "date"]
    return pa.table([*map(pa.array, columns), pa.array(dates)], names), shop.build_product_table()


def write(directory: str | os.PathLike[str], seed: int = 0) -> tuple[Path, Path]:
    """Writes invoices.csv and products.csv for `seed` in `directory`, and returns their paths."""
    paths = Path(directory, "invoices.csv"), Path(directory, "products.csv")
    for path, table in zip(paths, generate(seed=seed), strict=True):
        write_table(path, [{name: table[name].to_numpy() for name in table.column_names}])
    return paths


class _ShopSimulator:
    """Products have a size, a category, a style, a popularity and a launch day."""

    def __init__(self, rng: np.random.Generator, product_count: int) -> None:
        self.rng = rng
        self.ids = [f"P{number:04}" for number in range(1, product_count + 1)]
        # All variants of one size are used before any of the next size.
        variant_size = np.arange(_MAX_PRODUCT_COUNT) // np.prod(_ATTRIBUTE_SHAPE[1:])
        variants = np.argsort(variant_size + rng.random(_MAX_PRODUCT_COUNT))[:product_count]
        attributes = np.unravel_index(rng.permutation(variants), _ATTRIBUTE_SHAPE)
        self.size, self.category, self.style, self.noun = attributes
        self.popularity = rng.lognormal(0, 0.8, product_count)
        # Ids are in launch order: discontinued products come first, and unsold ones last.
        discontinued_count = round(product_count * _DISCONTINUED_FRACTION)
        launched_count = round(product_count * _LAUNCHED_FRACTION)
        unsold_start = product_count - round(product_count * _UNSOLD_FRACTION)
        self.popularity[:discontinued_count] = 0
        launch_days = np.sort(rng.integers(_DAY_COUNT, size=launched_count))
        self.launch_day = np.full(product_count, -1.0 * _DAY_COUNT)
        self.launch_day[unsold_start - launched_count : unsold_start] = launch_days
        self.launch_day[unsold_start:] = _DAY_COUNT

    def sample_basket(self, day: float, category: int, style: int, history: list[int]) -> list[int]:
        """Samples distinct products on `day`: from `history`, or by `category` and `style`."""
        rng, age = self.rng, day - self.launch_day
        launch_boost = 1 + _LAUNCH_BOOST * np.exp(-np.abs(age) / _LAUNCH_DECAY_DAYS)
        odds = self.popularity * (age >= 0) * launch_boost
        odds *= np.where(self.category == category, _CATEGORY_BOOST, 1)
        odds *= np.where(self.style == style, _STYLE_BOOST, 1)
        line_count = 1 + rng.poisson(4.5)
        repurchase_count = rng.binomial(line_count, _REPURCHASE_PROBABILITY) if history else 0
        purchases = rng.choice(len(odds), line_count - repurchase_count, p=odds / odds.sum())
        repurchases = rng.choice(history or [0], repurchase_count)
        return list(dict.fromkeys([*purchases.tolist(), *repurchases.tolist()]))

    def build_product_table(self) -> pa.Table:
        """Returns the table for `--items`."""
        categories = np.array(list(_CATEGORIES), object)[self.category]
        noun_table = np.array([names.split(",") for names in _CATEGORIES.values()], object)
        nouns, styles = noun_table[self.category, self.noun], np.array(_STYLES, object)[self.style]
        titles = np.array(_SIZES, object)[self.size] + styles + " " + nouns
        descriptions = [
            f"A {noun.lower()} from our {style} range, for the {category.lower()} shelf."
            for noun, style, category in zip(nouns, styles, categories, strict=True)
        ]
        prices = (self.rng.lognormal(1.8, 0.6, len(nouns)).round() + 0.95).round(2)
        names = ["product", "title", "category", "description", "price"]
        return pa.table([self.ids, titles, categories, descriptions, prices], names)
