"""The cache: a read goes to the first level, then to a copy or the key, then to the miss path."""

import inspect
import json
import re
from collections.abc import Callable, Iterable
from string import Formatter
from typing import Any

from ._errors import RedisDown
from ._hot import Copies
from ._link import Link
from ._loading import Found, Loader, Loading
from ._local import FirstLevel
from ._options import (
    Arg,
    Codec,
    Duration,
    HotKeys,
    Key,
    Local,
    Policy,
    option,
    timed,
    value_args,
)


class CacheCore:
    def __init__(
        self,
        link: Link,
        *,
        codec: Codec = json,
        local: Local | None = None,
        hot: HotKeys | None = None,
        direct_loads: int = 0,
        max_refreshes: int = 8,
    ) -> None:
        self._link = link
        self._codec = codec
        self._local = FirstLevel(link, local) if local else None
        self._copies = Copies(link, hot) if hot else None
        self._loading = Loading(link, codec, max_refreshes, direct_loads)

    async def get(
        self, key: Key, loader: Callable[[], Any], policy: Policy, item: Arg | None
    ) -> Any:
        if policy.guard and item is None:
            raise ValueError("guard needs item: the id to look for in it")
        name = self._link.encode(key)

        async def load(_: list[bytes]) -> dict[bytes, Any]:
            return {name: await self._link.result(loader())}

        # A plain hit is the call that counts, so it goes around the code for many keys.
        found: Found = {}
        try:
            if self._local or self._copies:
                await self._read([name], policy, found)
            elif (data := await self._link.call("CACHE.GET", name)) is not None:
                return self._codec.loads(data)
            await self._fetch({name: item}, load, policy, found)
        except RedisDown as outage:
            await self._loading.directly([name], load, outage, found)
        return None if (data := found[name]) is None else self._codec.loads(data)

    async def get_many(
        self,
        ids: Iterable[Any],
        loader: Callable[[list[Any]], Any],
        policy: Policy,
        key: Callable[[Any], Key] | None,
    ) -> dict[Any, Any]:
        if isinstance(ids, (str, bytes)):
            raise TypeError("ids must be a collection of ids, not one string")
        names = {id_: self._link.encode(key(id_) if key else id_) for id_ in ids}
        items = {name: id_ for id_, name in names.items()}

        async def load(missing: list[bytes]) -> dict[bytes, Any]:
            rows = await self._link.result(loader([items[name] for name in missing]))
            # Rows under 1 when "1" was asked for would otherwise all be cached as nulls.
            if strangers := [id_ for id_ in rows if id_ not in names]:
                raise ValueError(f"the loader returned {strangers[0]!r}, which is not in ids")
            return {names[id_]: row for id_, row in rows.items()}

        found: Found = {}
        try:
            await self._read(list(items), policy, found)
            await self._fetch(items, load, policy, found)
        except RedisDown as outage:
            await self._loading.directly(list(items), load, outage, found)
        return {
            id_: value
            for id_, name in names.items()
            if (data := found[name]) is not None and (value := self._codec.loads(data)) is not None
        }

    async def set(
        self,
        key: Key,
        value: Any,
        ttl: Duration,
        jitter: int | None,
        stale: Duration | None,
        version: int | None,
    ) -> bool:
        args = (*value_args(ttl, jitter, stale), *option("VERSION", version))
        return await self._write("CACHE.SET", key, self._codec.dumps(value), *args)

    async def invalidate(
        self, key: Key, grace: Duration | None, again: Duration | None, version: int | None
    ) -> bool:
        args = (*timed("GRACE", "grace", grace), *timed("AGAIN", "again", again))
        return await self._write("CACHE.INVALIDATE", key, *args, *option("VERSION", version))

    async def close(self) -> None:
        if self._local:
            self._local.stop()
        await self._link.join()

    async def _fetch(
        self, items: dict[bytes, Any], loader: Loader, policy: Policy, found: Found
    ) -> None:
        """Finds the rest. The guard is asked apart from GETORLOAD, as it may be on another node."""
        missing = [key for key in items if key not in found]
        if missing and policy.guard:
            answers = await policy.guard._check([items[key] for key in missing])
            found |= {key: None for key, maybe in zip(missing, answers, strict=True) if not maybe}
            missing = [key for key in missing if key not in found]
        if missing:
            await self._loading.fetch(missing, loader, policy, found)

    async def _read(self, keys: list[bytes], policy: Policy, found: Found) -> None:
        """Finds the fresh values with read-only commands, which a write pause does not hold up."""
        local, tickets = self._local, {}
        if local:
            found |= local.values(keys)
            if not (keys := [key for key in keys if key not in found]):
                return
            tickets = local.begin(keys)
        try:
            if self._copies:
                # A copy can trail its key's invalidation, so the first level never keeps one.
                found |= await self._copies.read([key for key in keys if key not in tickets])
                keys = [key for key in keys if key not in found]
            values = await self._link.batch([("CACHE.GET", key) for key in keys])
            for key, value in zip(keys, values, strict=True):
                if value is not None:
                    found[key] = value
        finally:
            if local:
                local.finish(tickets, found, policy.ttl)

    async def _write(self, command: str, key: Key, *args: Arg) -> bool:
        """Returns once this process can no longer read what the key held before."""
        name = self._link.encode(key)
        try:
            reply = await self._link.call(command, name, *args)
        finally:
            if self._local:
                self._local.drop([name])
        if self._copies:
            await self._copies.sync(name)
        return bool(reply)


def namer(
    function: Callable[..., Any], key: str, item: str | None
) -> Callable[..., tuple[str, str | None]]:
    """Makes a call's key and item from templates over the function's parameters."""
    signature = inspect.signature(function)
    for template in (key, item or ""):
        for _, field, _, _ in Formatter().parse(template):
            if field is not None and re.split(r"[.\[]", field)[0] not in signature.parameters:
                raise ValueError(f"{{{field}}} is not a parameter of {function.__name__}")

    parameters = list(signature.parameters)
    plain = all(p.kind is p.POSITIONAL_OR_KEYWORD for p in signature.parameters.values())

    def names(*args: Any, **kwargs: Any) -> tuple[str, str | None]:
        if plain and len(args) == len(parameters):  # The usual call, without the cost of `bind`.
            arguments = dict(zip(parameters, args, strict=True))
        else:
            call = signature.bind(*args, **kwargs)
            call.apply_defaults()
            arguments = call.arguments
        return key.format_map(arguments), item and item.format_map(arguments)

    return names
