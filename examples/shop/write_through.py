"""Write-through: the writer stores the new row in the cache as well."""

from .caching import JITTER, STALE, TTL, cache, key
from .database import SELECT_PRODUCTS, Product, transaction


def set_price(product_id: int, price: int) -> Product | None:
    with transaction() as sql:
        sql.execute("UPDATE products SET price = %s WHERE id = %s", [price, product_id])
        sql.execute(SELECT_PRODUCTS, [[product_id]])
        row = sql.fetchone()
    if row:
        # Two writers can reach Redis in the wrong order. The version makes the later row win.
        cache.set(key(product_id), row, TTL, jitter=JITTER, stale=STALE, version=row["version"])
    return row
