"""A product table in SQLite, with a query that is slow because it does real work."""

import json
import sqlite3
import time
from contextlib import closing
from pathlib import Path

PRODUCTS = range(1, 10_001)
REVIEWS = 400_000

# No index leads from a product to its reviews, so each query reads them all.
QUERY = """
SELECT name, price, rating
FROM (SELECT avg(stars) AS rating FROM reviews WHERE product = :id)
LEFT JOIN products ON id = :id
"""


def create(path: Path) -> None:
    products = ((n, f"Product {n}", 100 + n % 900) for n in PRODUCTS)
    reviews = ((PRODUCTS[n % len(PRODUCTS)], 1 + n % 7 % 5) for n in range(REVIEWS))
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("CREATE TABLE products (id INTEGER PRIMARY KEY, name TEXT, price INT)")
        connection.execute("CREATE TABLE reviews (product INT, stars INT)")
        connection.executemany("INSERT INTO products VALUES (?, ?, ?)", products)
        connection.executemany("INSERT INTO reviews VALUES (?, ?)", reviews)


class Database:
    """One reader's connection. It notes when each of its queries began and ended."""

    def __init__(self, path: Path) -> None:
        self._connection = sqlite3.connect(path)
        self.queries: list[tuple[float, float]] = []

    def product(self, product_id: int) -> bytes | None:
        began = time.monotonic()
        name, price, rating = self._connection.execute(QUERY, {"id": product_id}).fetchone()
        self.queries.append((began, time.monotonic()))
        if name is None:
            return None
        return json.dumps({"name": name, "price": price, "rating": rating}).encode()

    def close(self) -> None:
        self._connection.close()
