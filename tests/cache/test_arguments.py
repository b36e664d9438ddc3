"""Bad arguments get an error that names them, and change nothing."""

import random

import pytest
from redis import ResponseError

from tests.cache.helpers import answer, hit, words
from tests.support.persistence import snapshot

# Each command with its fixed arguments, and the options it takes. `T` stands for a live token.
TTL = ["EX", "PX"]
COMMANDS = {
    "CACHE.GETORLOAD k": [*TTL, "JITTER", "STALE", "LEASE", "WAIT", "MAXLOADS", "MAXRATE", "TRIP"],
    "CACHE.FILL k T v": [*TTL, "VERSION"],
    "CACHE.ABSENT k T": TTL,
    "CACHE.FAIL k T": ["BACKOFF"],
    "CACHE.INVALIDATE k": ["GRACE", "AGAIN", "VERSION"],
    "CACHE.SET k v": [*TTL, "JITTER", "STALE", "VERSION"],
    "CACHE.EXPIRE k": [*TTL, "JITTER"],
}
NEED_A_TTL = {"CACHE.GETORLOAD k", "CACHE.SET k v", "CACHE.EXPIRE k"}
OF_AN_ORIGIN = {"MAXLOADS", "MAXRATE", "TRIP"}
NOT_NUMBERS = [b"", b"abc", b"-1", b"1.5", b"1e3", b"5 ", b"5\0", b"\xff\r\n", b"%d" % 2**64]
OUT_OF_RANGE = {
    "EX": [0, 2**63 - 1, 2**63 // 1000],
    "PX": [0, 2**63 - 1],
    "JITTER": [101, b"101%", b"%", b"5%%"],
    "LEASE": [0, 2**63 - 1],
} | {option: [2**63 - 1] for option in ["STALE", "WAIT", "BACKOFF", "GRACE", "AGAIN"]}


@pytest.fixture
def refuse(cache, server):
    """Check that a command is refused by name, and at the end that none of them did anything."""
    cache.store_stale("k", "v")
    token = cache.refresh("k", "LEASE 600000")
    before = snapshot(server)

    def check(name, *command):
        command = [token if word == "T" else word for word in words(*command)]
        (reply,) = cache.pipeline([command])
        assert isinstance(reply, ResponseError), command
        assert str(reply).startswith("ERR ") and name.lower() in str(reply).lower(), command
        assert len(str(reply)) < 500

    yield check
    assert snapshot(server) == before
    assert cache.origins() == {}
    assert cache("CACHE.FILL k", token, "v") == 1


@pytest.mark.parametrize("command", COMMANDS)
def test_a_bad_missing_repeated_or_overflowing_option_is_named(refuse, command):
    for option in COMMANDS[command]:
        start = [command]
        start += ["EX 100"] if command in NEED_A_TTL and option not in TTL else []
        start += ["ORIGIN db"] if option in OF_AN_ORIGIN else []
        for bad in NOT_NUMBERS + OUT_OF_RANGE.get(option, []):
            refuse(option, *start, option, bad)
        refuse(option, *start, option, 5, option.lower(), 5)
        if len(start) > 1 or command not in NEED_A_TTL:
            refuse(option, *start, option)


@pytest.mark.parametrize("command", [*COMMANDS, "CACHE.GET k"])
def test_an_unknown_option_is_named(refuse, command):
    start = [command, "EX 100" if command in NEED_A_TTL else ""]
    refuse("KEEPTTL", *start, "KEEPTTL")
    refuse("odd", *start, b"odd\r\n+OK\0\xff\xc4\x80")
    refuse("long", *start, b"long" * 100_000)


def test_options_that_need_or_exclude_each_other_are_named(refuse):
    for command in NEED_A_TTL:
        refuse("EX", command, "JITTER 5")
    for command in [*NEED_A_TTL, "CACHE.FILL k T v", "CACHE.ABSENT k T"]:
        refuse("PX", command, "EX 5 PX 5")
    for option in OF_AN_ORIGIN:
        refuse(option, "CACHE.GETORLOAD k EX 5", option, 5)
    refuse("ORIGIN", "CACHE.GETORLOAD k EX 5 ORIGIN")
    refuse("ORIGIN", "CACHE.GETORLOAD k EX 5 ORIGIN a ORIGIN b")
    refuse("XX", "CACHE.SET k v EX 5 NX XX")
    refuse("NX", "CACHE.SET k v EX 5 NX NX")
    refuse("STALE", "CACHE.GET k STALE STALE")
    for bad in NOT_NUMBERS:
        refuse("ms", "CACHE.SHED db", bad)


def test_too_few_or_too_many_arguments_are_refused(refuse):
    for command in [*COMMANDS, "CACHE.GET k", "CACHE.CANCEL k T", "CACHE.SHED db 5"]:
        *short, last = command.split()
        refuse({"v": "value", "T": "token", "5": "ms"}.get(last, short[0]), *short)
    for command in ["CACHE.CANCEL k T", "CACHE.SHED db 5", "CACHE.ORIGINS"]:
        refuse("extra", command, "extra")


def test_arguments_are_checked_on_a_hit_too(cache):
    cache("SET k v")
    for bad in ["LEASE x", "WAIT -1", "JITTER 101", "ORIGIN db MAXLOADS x", "BOGUS"]:
        with pytest.raises(ResponseError, match=r"^ERR"):
            cache.read("k", bad)


def test_options_come_in_any_order_and_letter_case(cache):
    draw = random.Random(1)
    options = ["ex 100", "jitter 0%", "stale 50000", "lease 9000", "wait 5"]
    options += ["origin 1", "maxloads 5", "maxrate 100000", "trip 5"]
    for key in range(50):
        draw.shuffle(options)
        typed = "".join(draw.choice([c, c.upper()]) for c in " ".join(options))
        token = answer(cache("cache.GetOrLoad", key, typed)).token
        assert cache("Cache.Fill", key, token, "v") == 1
        assert 140 < cache("TTL", key) <= 150
    assert cache("cache.set k v nx Version 3 sTale 5 pX 100000 jitter 5%") == b"OK"


def test_keys_values_and_names_may_be_spelled_like_options(cache):
    token = cache.lease(b"WAIT", "ORIGIN STALE")
    assert cache("CACHE.FILL WAIT", token, "VERSION") == 1
    assert cache("CACHE.SET NX XX EX 100") == b"OK"
    assert (cache.read(b"WAIT"), cache("CACHE.GET NX")) == (hit(b"VERSION"), b"XX")
