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
    row = None

    def delete_row() -> bool:
        nonlocal row
        with transaction() as sql:
            sql.execute(
                "DELETE FROM products WHERE id = %s RETURNING version, guarded", [product_id]
            )
            row = sql.fetchone()
        if row:
            cache.invalidate(key(product_id), version=row["version"] + 1)
        # The binlog worker may not have added the id of an unguarded row yet, and to remove an id
        # that was never added can take another with it. So that one stays until the next rebuild.
        return bool(row and row["guarded"])

    guard.remove(product_id, delete_row)
    return bool(row)
