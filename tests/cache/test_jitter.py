"""Keys that are written together do not expire together."""

from collections import Counter

import pytest

from tests.cache.helpers import Cache, answer, getorload
from tests.support import assert_persists

TTL = 1_000_000


def leases(cache, keys, options):
    replies = cache.pipeline(getorload(key, options) for key in keys)
    return [(key, answer(reply).token) for key, reply in zip(keys, replies, strict=True)]


def by_set(cache, keys, jitter):
    return [f"CACHE.SET {key} v PX {TTL} {jitter}" for key in keys]


def by_expire(cache, keys, jitter):
    cache.pipeline(f"HSET {key} f v" for key in keys)
    return [f"CACHE.EXPIRE {key} PX {TTL} {jitter}" for key in keys]


def by_fill(cache, keys, jitter):
    return [("CACHE.FILL", *lease, "v") for lease in leases(cache, keys, f"PX {TTL} {jitter}")]


def by_fill_with_ttl(cache, keys, jitter):
    return [("CACHE.FILL", *lease, "v PX", TTL) for lease in leases(cache, keys, jitter)]


def by_absent(cache, keys, jitter):
    return [("CACHE.ABSENT", *lease, "PX", TTL) for lease in leases(cache, keys, jitter)]


def assert_even(cache, write, count, jitter, percent):
    """The extra life of `count` keys is uniform between 0 and `percent` of the ttl."""
    keys = [f"{write.__name__}:{percent}:{n}" for n in range(count)]
    commands = write(cache, keys, jitter)
    start = cache.now()
    cache.pipeline(commands)
    took, most = cache.now() - start, TTL * percent // 100
    extras = [at - start - TTL for at in cache.pipeline(f"PEXPIRETIME {key}" for key in keys)]
    assert 0 <= min(extras) <= max(extras) <= most + took
    if percent:
        tenths = Counter(min(9, extra * 10 // most) for extra in extras)
        six_deviations = 6 * (count * 0.1 * 0.9) ** 0.5
        assert all(abs(tenths[n] - count / 10) < six_deviations for n in range(10)), tenths


def test_10000_keys_expire_evenly_and_at_the_same_times_in_every_copy():
    assert_persists(lambda server: assert_even(Cache(server), by_set, 10_000, "JITTER 20", 20))


@pytest.mark.parametrize("write", [by_set, by_expire, by_fill, by_fill_with_ttl, by_absent])
def test_every_way_to_set_a_ttl_is_jittered_as_asked(cache, write):
    assert_even(cache, write, 1000, "", 10)
    assert_even(cache, write, 1000, "JITTER 100%", 100)
    assert_even(cache, write, 50, "JITTER 0", 0)


def test_the_default_is_a_setting(cache):
    cache("CONFIG SET cacheguard.jitter 50")
    assert_even(cache, by_set, 1000, "", 50)


def test_two_servers_draw_differently(start_server):
    def draws():
        cache = Cache(start_server())
        cache.pipeline(f"CACHE.SET {n} v EX 1000000 JITTER 100" for n in range(10))
        return [ttl // 10_000 for ttl in cache.pipeline(f"TTL {n}" for n in range(10))]

    assert draws() != draws()


def test_leases_and_back_offs_are_not_jittered(cache):
    keys = [f"k{n}" for n in range(50)]
    failing = leases(cache, [f"failing:{key}" for key in keys], "JITTER 100")
    cache.pipeline(("CACHE.FAIL", *lease, "BACKOFF 100") for lease in failing)
    leases(cache, keys, "JITTER 100 LEASE 100")
    cache.let_pass(100)
    again = leases(cache, keys + [key for key, _ in failing], "")
    assert all(token for _, token in again)
