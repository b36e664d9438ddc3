"""MariaDB, and the queries for products that several patterns share."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pymysql
from pymysql.cursors import DictCursor

Product = dict[str, Any]

ADDRESS: dict[str, Any] = {
    "unix_socket": os.environ["SHOP_MARIADB_SOCKET"],
    "user": "root",
    "ssl_disabled": True,
}
SELECT_PRODUCTS = "SELECT id, name, price, likes, version FROM products WHERE id IN %s"


@contextmanager
def transaction() -> Iterator[DictCursor]:
    """Commits unless the block raises."""
    with pymysql.connect(**ADDRESS, database="shop", cursorclass=DictCursor) as connection:
        yield connection.cursor()
        connection.commit()


def find_products(ids: list[int]) -> dict[int, Product]:
    with transaction() as sql:
        sql.execute(SELECT_PRODUCTS, [ids])
        return {row["id"]: row for row in sql.fetchall()}


def product_ids() -> Iterator[int]:
    last = 0
    with transaction() as sql:
        while sql.execute("SELECT id FROM products WHERE id > %s ORDER BY id LIMIT 10000", [last]):
            ids = [row["id"] for row in sql.fetchall()]
            yield from ids
            last = ids[-1]
