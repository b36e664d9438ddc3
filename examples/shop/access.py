"""An exact allow-list and a deny-list, with no module command.

Member ids are small and dense, so a bitmap holds them at one bit each, with no false positives.
"""

from .caching import redis
from .database import transaction

MEMBERS = "members"
# Ids start at 1. Bit 0 says that the bitmap is whole, which one that was evicted is not.
WHOLE = 0


def load_members() -> None:
    with transaction() as sql, redis.pipeline(transaction=True) as bits:
        sql.execute("SELECT id FROM members")
        for row in sql.fetchall():
            bits.setbit(MEMBERS, row["id"], 1)
        bits.setbit(MEMBERS, WHOLE, 1)
        bits.execute()


def join() -> int:
    with transaction() as sql:
        sql.execute("INSERT INTO members () VALUES ()")
        member_id: int = sql.lastrowid
    redis.setbit(MEMBERS, member_id, 1)
    return member_id


def deny(member_id: int, seconds: int) -> None:
    redis.set(f"denied:{member_id}", "", ex=seconds)


def may_buy(member_id: int) -> bool:
    if not 0 < member_id < 2**32:
        return False
    with redis.pipeline(transaction=True) as ask:
        ask.exists(f"denied:{member_id}")
        ask.getbit(MEMBERS, WHOLE)
        ask.getbit(MEMBERS, member_id)
        denied, whole, member = ask.execute()
    if not (denied or whole or member):
        with transaction() as sql:
            member = sql.execute("SELECT 1 FROM members WHERE id = %s", [member_id])
    return bool(member and not denied)
