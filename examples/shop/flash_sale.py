"""A flash sale: buyers queue in Redis, not in the database, and the fence stops a late one.

A buyer can stall between counting the stock and taking a unit, for longer than its lock lasts.
The next buyer has then written a higher fence into the row, and the late write matches nothing.
"""

from cacheguard import LockLost, lock

from .caching import redis
from .database import transaction


def buy(product_id: int, member_id: int) -> int | None:
    """The order's id, or None when sold out."""
    order = None
    try:
        with lock(redis, f"lock:stock:{product_id}", ttl=5, wait=10) as held:
            if units := count_stock(product_id, held.fence):
                # A real shop takes the payment here.
                order = place_order(product_id, member_id, units - 1, held.fence)
    except LockLost:
        if order is None:  # An order that passed the fence stands.
            raise
    return order


def count_stock(product_id: int, fence: int) -> int:
    with transaction() as sql:
        sql.execute(
            "UPDATE stock SET fence = GREATEST(fence, %s) WHERE product_id = %s",
            [fence, product_id],
        )
        sql.execute("SELECT units FROM stock WHERE product_id = %s", [product_id])
        row = sql.fetchone()
    return row["units"] if row else 0


def place_order(product_id: int, member_id: int, units_left: int, fence: int) -> int:
    with transaction() as sql:
        if not sql.execute(
            "UPDATE stock SET units = %s WHERE product_id = %s AND fence = %s",
            [units_left, product_id, fence],
        ):
            raise LockLost("a later buyer has had the lock")
        sql.execute(
            "INSERT INTO orders (product_id, member_id, fence) VALUES (%s, %s, %s)",
            [product_id, member_id, fence],
        )
        return sql.lastrowid
