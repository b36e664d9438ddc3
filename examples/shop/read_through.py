"""Read-through: callers ask for a product, and never see the cache or the database.

A read tries the browser's cache (Cache-Control), this process, Redis and MariaDB, in that order.
"""

from .caching import KEY, OPTIONS, TTL, cache
from .database import Product, find_products

# Nothing can invalidate a browser's copy, so it is the shortest lived.
CACHE_CONTROL = "public, max-age=2, stale-if-error=60"


@cache.cached(KEY, TTL, item="{product_id}", **OPTIONS)
def product(product_id: int) -> Product | None:
    return find_products([product_id]).get(product_id)
