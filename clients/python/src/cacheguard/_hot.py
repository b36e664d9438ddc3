"""Reads hot keys from their copies.

The servers say which keys are hot, since only they see all clients. A process promotes those that
it reads itself, so it never touches another application's keys.
"""

import random
from collections import defaultdict
from time import monotonic

from redis import ResponseError

from ._errors import Busy, RedisDown, log
from ._link import Link
from ._options import HotKeys, option

SURVEY_EVERY = 1.0
SURVEY_KEYS = 32
# A failover or a slot move ends a promotion unannounced.
PROMOTE_EVERY = 5.0
SYNC_WAIT = 5.0


class Copies:
    def __init__(self, link: Link, settings: HotKeys) -> None:
        self._link = link
        self._settings = settings
        self._next_survey = 0.0
        # For each hot key: the names of its copies, and when to promote it next.
        self._hot: dict[bytes, tuple[list[bytes], float]] = {}

    async def read(self, keys: list[bytes]) -> dict[bytes, bytes]:
        """The values of those keys that a copy has."""
        if monotonic() >= self._next_survey:
            self._next_survey = monotonic() + 60  # or until this survey has ended
            self._link.spawn("the search for hot keys", self._survey())
        chosen = {key: random.choice(names) for key in keys if (names := await self._names(key))}
        try:
            values = await self._link.batch([("GET", copy) for copy in chosen.values()])
        except RedisDown:
            self._hot.update(dict.fromkeys(chosen, ([], monotonic() + PROMOTE_EVERY)))
            return {}
        return {key: value for key, value in zip(chosen, values, strict=True) if value is not None}

    async def sync(self, key: bytes) -> None:
        if not await self._link.wait(("HOT.SYNC", key), monotonic() + SYNC_WAIT, bool):
            raise Busy(f"{key!r} is written, but its copies may still have the old value")

    async def _names(self, key: bytes) -> list[bytes]:
        names, due = self._hot.get(key, ([], float("inf")))
        if monotonic() >= due:
            due = monotonic() + PROMOTE_EVERY
            self._hot[key] = (names, due)
            try:
                copies = option("COPIES", self._settings.copies)
                names = await self._link.call("HOT.PROMOTE", key, *copies)
            except (ResponseError, RedisDown) as error:
                log.warning("%r is hot, but was not promoted: %s", key, error)
                names = []
            self._hot[key] = (names, due)
        return names

    async def _survey(self) -> None:
        rates: defaultdict[bytes, float] = defaultdict(float)
        try:
            for node in self._link.primaries():
                for key, rate in await self._link.call("HOT.TOP", "COUNT", SURVEY_KEYS, node=node):
                    rates[key] += float(rate)
        finally:
            self._next_survey = monotonic() + SURVEY_EVERY
        # A key stays hot down to half the rate, so that one near the line does not flap.
        self._hot = {
            key: self._hot.get(key, ([], 0.0))
            for key, rate in rates.items()
            if rate >= self._settings.min_rate / (2 if key in self._hot else 1)
        }
