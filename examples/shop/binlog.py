"""Invalidation from the binlog: covers SQL typed by hand, and writers that die after their commit.

The position is saved in Redis, after each transaction's invalidations. If a restart of Redis loses
the last of those, it loses the position with them, and they are sent again. That is harmless,
because a key refuses a version lower than it has seen.
"""

import re
from contextlib import closing
from typing import Any

from pymysqlreplication import BinLogStreamReader
from pymysqlreplication.event import HeartbeatLogEvent, QueryEvent, XidEvent
from pymysqlreplication.row_event import DeleteRowsEvent, UpdateRowsEvent, WriteRowsEvent

from .caching import KEY, cache, guard, key, redis
from .database import ADDRESS, Product
from .worker import keep_running

POSITION = "binlog:position"
BEGINNING = "binlog.000001 4"
ROW_EVENTS = (WriteRowsEvent, UpdateRowsEvent, DeleteRowsEvent)
# The binlog has the text of such a statement, and none of the rows that it takes away.
WHOLE_TABLE = re.compile(r"\b(TRUNCATE|DROP|RENAME|ALTER)\b.*\bproducts\b", re.I | re.S)


def invalidate(event: Any) -> None:
    for change in event.rows:
        row = change.get("after_values") or change["values"]
        if isinstance(event, WriteRowsEvent):
            appeared(row, guarded=row["guarded"])
        elif isinstance(event, DeleteRowsEvent):
            vanished(row)
        elif change["before_values"]["id"] == row["id"]:
            cache.invalidate(key(row["id"]), version=row["version"])
        else:
            vanished(change["before_values"])
            appeared(row, guarded=False)


def appeared(row: Product, guarded: bool) -> None:
    if not guarded:
        guard.add(row["id"], commit=lambda: None)
    # The event can come before the row is visible, and a null has no version to refuse.
    cache.invalidate(key(row["id"]), version=row["version"], again=1)


def vanished(row: Product) -> None:
    cache.invalidate(key(row["id"]), version=row["version"] + 1)


def forget_products() -> None:
    for name in redis.scan_iter(KEY.format(product_id="*"), count=1000):
        cache.invalidate(name)


def follow() -> None:
    position = str(redis.get(POSITION) or BEGINNING)
    file, offset = position.split()
    stream = BinLogStreamReader(
        dict(ADDRESS),
        server_id=2,
        log_file=file,
        log_pos=int(offset),
        resume_stream=True,
        blocking=True,
        slave_heartbeat=1,
        only_schemas=["shop"],
        only_tables=["products"],
        only_events=[*ROW_EVENTS, QueryEvent, XidEvent, HeartbeatLogEvent],
        enable_logging=False,
    )
    with closing(stream):
        for event in stream:
            if isinstance(event, ROW_EVENTS):
                invalidate(event)
            elif isinstance(event, QueryEvent):
                if WHOLE_TABLE.search(event.query):
                    forget_products()
            elif (redis.get(POSITION) or BEGINNING) != position:
                return  # Redis has gone back in time. Start again from where it is.
            elif isinstance(event, XidEvent):
                position = f"{stream.log_file} {stream.log_pos}"
                redis.set(POSITION, position)


if __name__ == "__main__":
    keep_running(follow)
