"""Checks that data is the same wherever the server copies it."""

from collections.abc import Callable
from typing import Any

from .server import Server


def snapshot(server: Server) -> dict[object, object]:
    """The digest and deadline of each key, and DEBUG DIGEST, which leaves deadlines out."""
    state: dict[object, object] = {}
    with server.connect() as connection:
        for database in server.info("keyspace"):
            connection.call("SELECT", database.removeprefix("db"))
            keys = connection.call("KEYS", "*")
            digests = connection.call("DEBUG", "DIGEST-VALUE", *keys) if keys else []
            connection.send_all(("PEXPIRETIME", key) for key in keys)
            for key, digest in zip(keys, digests, strict=True):
                state[database, key] = digest, connection.read()
        state["DEBUG DIGEST"] = connection.call("DEBUG", "DIGEST")
    return state


def assert_same_data(first: Server, second: Server, what: str = "the second server") -> None:
    ours, theirs = snapshot(first), snapshot(second)
    differences = [
        f"{key}: {ours.get(key)} != {theirs.get(key)}"
        for key in ours | theirs
        if ours.get(key) != theirs.get(key)
    ]
    assert not differences, f"{what} differs:\n" + "\n".join(differences[:10])


def assert_persists(workload: Callable[[Server], object], *args: str, **settings: Any) -> None:
    """Run `workload` on a new primary, then compare it with each kind of copy.

    The workload must leave no deadline that falls in the next minute.
    """
    with Server(*args, appendonly="yes", auto_aof_rewrite_percentage=0, **settings) as primary:
        replica = primary.replica(*args, **settings)
        workload(primary)
        replica.catch_up(primary)
        assert_same_data(primary, replica, "the replica")

        def compare(what: str, appendonly: str) -> None:
            with Server(*args, data=primary.dir, appendonly=appendonly, **settings) as loaded:
                assert_same_data(primary, loaded, what)

        compare("the AOF as it was appended", "yes")
        primary.call("SAVE")
        compare("the RDB", "no")
        primary.rewrite_aof(preamble=True)
        compare("the AOF with an RDB preamble", "yes")
        primary.rewrite_aof(preamble=False)
        compare("the AOF rewritten as commands", "yes")
