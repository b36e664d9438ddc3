"""Shorthand for the filter's tests. `server` is anything with a `call` method."""

from tests.support import as_map, text


def ids(start, stop):
    return [b"id:%d" % number for number in range(start, stop)]


def batched(server, command, key, items):
    """The replies of a command for many items, sent in batches."""
    batches = (items[at : at + 5000] for at in range(0, len(items), 5000))
    return [flag for batch in batches for flag in server.call(command, key, *batch)]


def add(server, key, items):
    return batched(server, "CBF.MADD", key, items)


def delete(server, key, items):
    return batched(server, "CBF.MDEL", key, items)


def exists(server, key, items):
    return batched(server, "CBF.MEXISTS", key, items)


def info(server, key):
    fields = text(as_map(server.call("CBF.INFO", key)))
    return fields | {name: float(fields[name]) for name in ("error_rate", "target_error_rate")}


def state(server, key):
    return info(server, key)["state"]


def ready_guard(server, key, items=("known",), error_rate=1e-9):
    """By default a guard that, for all practical purposes, has no false positives."""
    server.call("CBF.RESERVE", key, error_rate, max(100, len(items)), "GUARD")
    add(server, key, items)
    server.call("CBF.READY", key)


def guarded_read(server, guard, item, key=None):
    """The status of a GETORLOAD behind the guard."""
    reply = server.call("CACHE.GETORLOAD", key or item, "EX", 60, "FILTER", guard, item)
    return text(reply[0])


def used_memory(server):
    return server.info("memory")["used_memory"]
