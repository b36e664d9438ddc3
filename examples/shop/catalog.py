"""Inserts and deletes, with the guard kept in step. It turns made-up ids away from the database."""

from .caching import cache, guard, key
from .database import transaction


def create(name: str, price: int) -> int:
    with transaction() as sql:
        sql.execute(
            "INSERT INTO products (name, price, guarded) VALUES (%s, %s, TRUE)", [name, price]
        )
        product_id: int = sql.lastrowid
        guard.add(product_id, commit=sql.connection.commit)
    cache.invalidate(key(product_id))  # Someone may have asked for it early, and left a null.
    return product_id


def delete(product_id: int) -> bool:
    def delete_row() -> int:
        with transaction() as sql:
            return sql.execute("DELETE FROM products WHERE id = %s", [product_id])

    deleted = guard.remove(product_id, delete_row)
    cache.invalidate(key(product_id))
    return deleted
