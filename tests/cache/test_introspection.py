"""What the server knows of the commands: their keys, flags, docs and ACL categories."""

import pytest
from redis import ResponseError

from tests.cache.helpers import Cache
from tests.support import as_map, text

KEYED = {
    "GETORLOAD": "EX 5 ORIGIN db",
    "FILL": "token value",
    "ABSENT": "token",
    "FAIL": "token",
    "CANCEL": "token",
    "GET": "",
    "INVALIDATE": "",
    "SET": "value EX 5",
    "EXPIRE": "EX 5",
    "APPLY": "state",
}
OPTIONS = {
    "GETORLOAD": "EX PX JITTER STALE LEASE WAIT FILTER ORIGIN MAXLOADS MAXRATE TRIP",
    "FILL": "EX PX VERSION",
    "ABSENT": "EX PX",
    "FAIL": "BACKOFF",
    "CANCEL": "",
    "GET": "STALE",
    "INVALIDATE": "GRACE AGAIN VERSION",
    "SET": "EX PX JITTER STALE VERSION NX XX",
    "EXPIRE": "EX PX JITTER",
    "ORIGINS": "",
    "SHED": "",
}


def having(cache, flag):
    infos = text(cache("COMMAND INFO", *(f"CACHE.{name}" for name in KEYED | OPTIONS)))
    return {name.upper().removeprefix("CACHE.") for name, _, flags, *_ in infos if flag in flags}


def tokens(described):
    for argument in map(as_map, described.get("arguments", [])):
        yield from [text(argument["token"])] if "token" in argument else []
        yield from tokens(argument)


def test_the_server_finds_each_commands_key(cache):
    for name, arguments in KEYED.items():
        assert cache(f"COMMAND GETKEYS CACHE.{name} the-key", arguments) == [b"the-key"]


def test_the_flags_say_what_writes_and_what_is_for_admins(cache):
    assert having(cache, "write") >= KEYED.keys() - {"GET"}
    assert having(cache, "readonly") & KEYED.keys() == {"GET"}
    assert having(cache, "admin") == {"SHED", "APPLY"}


def test_the_docs_list_every_option(cache):
    for name, options in OPTIONS.items():
        (docs,) = map(as_map, as_map(cache(f"COMMAND DOCS CACHE.{name}")).values())
        assert docs["summary"]
        assert set(tokens(docs)) == set(options.split()), name


def test_acl_categories_apply_from_redis_7_2(cache, server):
    cache("ACL SETUSER reader on nopass ~* +@read")
    cache("ACL SETUSER app on nopass ~* +@read +@write -@admin")
    user = Cache(server)

    def allowed(name):
        user("AUTH", name, "any")
        replies = user.pipeline(f"CACHE.{name} k {rest}" for name, rest in KEYED.items())
        return {n for n, r in zip(KEYED, replies, strict=True) if not str(r).startswith("NOPERM")}

    honoured = server.version >= (7, 2)
    assert allowed("reader") == ({"GET"} if honoured else set())
    assert allowed("app") == (KEYED.keys() - {"APPLY"} if honoured else set())
    with pytest.raises(ResponseError, match=r"^NOPERM"):
        user("CACHE.SHED db 1000")


def test_origins_are_maps_in_resp3_and_flat_arrays_in_resp2(cache, server):
    cache.lease("k", "ORIGIN db")
    (flat,), (mapped,) = (server.connect(p).call("CACHE.ORIGINS") for p in (2, 3))
    assert isinstance(flat, list) and isinstance(mapped, dict)
    assert as_map(flat).keys() == as_map(mapped).keys()
