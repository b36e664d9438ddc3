"""Cache-aside: a reader loads what is missing, and a writer invalidates after it commits."""

from .caching import OPTIONS, TTL, cache, key
from .database import SELECT_PRODUCTS, Product, find_products, transaction


def page(ids: list[int]) -> list[Product]:
    """One query, for only those products that nobody has cached or is loading."""
    return list(cache.get_or_load_many(ids, find_products, TTL, key=key, **OPTIONS).values())


def rename(product_id: int, name: str) -> Product | None:
    with transaction() as sql:
        sql.execute("UPDATE products SET name = %s WHERE id = %s", [name, product_id])
        sql.execute(SELECT_PRODUCTS, [[product_id]])
        row = sql.fetchone()
    if row:
        # This also cancels a load that read the old name and has not stored it yet. The version
        # is for the write-through writers: it keeps out one that is late with an older row.
        cache.invalidate(key(product_id), version=row["version"])
    return row
