"""Write-behind: a like goes into a Redis Stream, and a worker applies them in batches.

The last id applied is committed with the batch. So wherever the worker is killed, no like is lost
and none counts twice. Until then, a like is as durable as Redis is.
"""

from collections import Counter
from typing import Any

from .caching import redis
from .database import transaction
from .worker import keep_running

STREAM = "likes"
BATCH = 500


def like(product_id: int) -> None:
    redis.xadd(STREAM, {"product": product_id})


def apply_batch() -> None:
    with transaction() as sql:
        # The row lock also makes a second worker wait its turn.
        sql.execute("SELECT applied_up_to FROM streams WHERE name = %s FOR UPDATE", [STREAM])
        last = sql.fetchall()[0]["applied_up_to"]
        entries: Any = redis.xrange(STREAM, f"({last}", count=BATCH)
        if entries:
            last = entries[-1][0]
            for product_id, likes in Counter(entry["product"] for _, entry in entries).items():
                sql.execute(
                    "UPDATE products SET likes = likes + %s WHERE id = %s", [likes, product_id]
                )
            sql.execute("UPDATE streams SET applied_up_to = %s WHERE name = %s", [last, STREAM])
    redis.xtrim(STREAM, minid=last, approximate=False)
    redis.xread({STREAM: last}, count=1, block=2000)


if __name__ == "__main__":
    keep_running(apply_batch)
