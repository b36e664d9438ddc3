"""CONFIG sets the defaults, and checks its ranges wherever a setting comes from."""

import pytest
from redis import ResponseError

from tests.cache.helpers import Cache
from tests.support import as_map

DEFAULTS = {
    "jitter": b"10",
    "lease": b"10000",
    "backoff": b"250",
    "null-ttl": b"60000",
    "max-nulls": b"1000000",
    "get-filter": b"yes",
    "breaker-pause": b"1000",
}
LIMITS = ["max-waiters", "max-leases", "max-origins", "max-origin-queue"]


def settings(cache):
    found = as_map(cache("CONFIG GET cacheguard.*"))
    return {name.removeprefix("cacheguard."): value for name, value in found.items()}


def test_the_defaults(cache):
    assert DEFAULTS.items() <= settings(cache).items()
    assert all(int(settings(cache)[limit]) >= 1000 for limit in LIMITS)


def test_a_value_out_of_range_is_refused_by_name(cache):
    before = settings(cache)
    bad = [(name, value) for name in [*DEFAULTS, *LIMITS] for value in (-1, "many", 2**64)]
    bad += [("jitter", 101), ("lease", 0), ("null-ttl", 0)]
    bad += [(name, 2**63 - 1) for name in ("lease", "backoff", "null-ttl", "breaker-pause")]
    for name, value in bad:
        with pytest.raises(ResponseError, match=name):
            cache(f"CONFIG SET cacheguard.{name}", value)
    assert settings(cache) == before


def test_the_default_lease_back_off_and_null_ttl_apply(cache):
    cache("CONFIG SET cacheguard.backoff 600000 cacheguard.null-ttl 500000 cacheguard.jitter 0")
    cache("CACHE.FAIL failed", cache.lease("failed"))
    cache("CACHE.ABSENT null", cache.lease("null"))
    cache("CONFIG SET cacheguard.lease 1")
    cache.lease("k")
    cache.let_pass(260)
    cache.lease("k")
    assert cache.read("failed").status == "unavailable"
    assert 490 < cache("TTL null") <= 500


def test_settings_come_from_the_config_file_and_survive_a_rewrite(start_server):
    server = start_server(**{"cacheguard.jitter": 33})
    Cache(server).pipeline(["CONFIG SET cacheguard.lease 1234", "CONFIG REWRITE"])
    server.restart()
    assert {"jitter": b"33", "lease": b"1234"}.items() <= settings(Cache(server)).items()


@pytest.mark.parametrize(("name", "value"), [("jitter", 101), ("lease", 0), ("get-filter", "x")])
def test_a_bad_value_in_the_config_file_stops_the_start_without_a_crash(start_server, name, value):
    with pytest.raises(RuntimeError, match=name) as refusal:
        start_server(**{f"cacheguard.{name}": value})
    assert "BUG REPORT" not in str(refusal.value)


@pytest.mark.parametrize("command", ["SET", "DEL", "PEXPIREAT", "EXISTS"])
def test_the_module_does_not_load_without_a_command_that_it_needs(start_server, command):
    with pytest.raises(RuntimeError, match=rf"cacheguard.*\b{command}\b"):
        start_server(rename_command=f"{command} renamed")
