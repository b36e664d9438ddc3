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
    # Someone may have asked for it early, and left a null.
    cache.invalidate(key(product_id), version=1)
    return product_id


def delete(product_id: int) -> bool:
    def delete_row() -> bool:
        with transaction() as sql:
            sql.execute("DELETE FROM products WHERE id = %s RETURNING version", [product_id])
            row = sql.fetchone()
        if row:
            cache.invalidate(key(product_id), version=row["version"] + 1)
        return bool(row)

    return guard.remove(product_id, delete_row)
