"""Pre-warming: load the favourites before the first request.

It is an ordinary read, so it cannot overwrite a newer value, and instances that start together
share the work. Each key draws its own jitter, so they do not all expire together.
"""

from .cache_aside import page
from .database import transaction

PAGE = 100


def prewarm(count: int = 200) -> None:
    with transaction() as sql:
        sql.execute("SELECT id FROM products ORDER BY likes DESC, id LIMIT %s", [count])
        ids = [row["id"] for row in sql.fetchall()]
    for start in range(0, len(ids), PAGE):
        page(ids[start : start + PAGE])
