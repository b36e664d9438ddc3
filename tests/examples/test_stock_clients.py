"""Each example in examples/clients meets every status, and the lock."""

import os
import subprocess

import pytest

from tests.support import ROOT, wait_until

EXAMPLES = ROOT / "examples/clients"


def build_rust(_):
    subprocess.run(["cargo", "build", "--quiet", "--locked"], cwd=EXAMPLES / "rust", check=True)
    return [EXAMPLES / "rust/target/debug/cacheguard-example"]


def build_go(directory):
    environment = os.environ | {"GO111MODULE": "off", "GOPATH": "/usr/share/gocode"}
    command = ["go", "build", "-o", directory / "main", EXAMPLES / "go/main.go"]
    subprocess.run(command, env=environment, check=True)
    return [directory / "main"]


PROGRAMS = {
    "rust": build_rust,
    "go": build_go,
    "node": lambda _: ["node", EXAMPLES / "node/main.js"],
    "ruby": lambda _: ["ruby", EXAMPLES / "ruby/main.rb"],
    "php": lambda _: ["php", EXAMPLES / "php/main.php"],
}


@pytest.fixture(scope="module")
def program(request, tmp_path_factory):
    return PROGRAMS[request.param](tmp_path_factory.mktemp(request.param))


every_language = pytest.mark.parametrize("program", PROGRAMS, indirect=True)


@pytest.fixture
def start(program, server):
    url = f"redis://{server.host}:{server.port}"
    environment = os.environ | {"REDIS_URL": url, "NODE_PATH": "/usr/share/nodejs"}
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return lambda *args: subprocess.Popen([*program, *args], env=environment, **options)


def output(process):
    out, err = process.communicate(timeout=60)
    assert process.returncode == 0, err
    return out.strip()


def failure(process):
    out, err = process.communicate(timeout=60)
    assert process.returncode != 0, out
    return out + err


def ask(server, key):
    return server.call("CACHE.GETORLOAD", key, "EX", 60, "LEASE", 60_000)


def make_stale(server, key):
    server.call("SET", key, "old", "EX", 60)
    server.call("CACHE.INVALIDATE", key, "GRACE", 60_000)


@every_language
def test_load_hit_and_absent(start, server):
    assert output(start("get", "42")) == "teapot"
    assert ask(server, "product:42")[:2] == [b"hit", b"teapot"]
    server.call("SET", "product:42", "cached")
    assert output(start("get", "42")) == "cached"

    assert output(start("get", "7")) == "no such product"
    assert ask(server, "product:7")[0] == b"absent"
    server.call("COPY", "product:7", "product:42", "REPLACE")
    assert output(start("get", "42")) == "no such product"


@every_language
def test_refresh_and_stale(start, server):
    make_stale(server, "product:42")
    assert output(start("get", "42")) in ("old", "teapot")
    assert server.call("GET", "product:42") == b"teapot"

    make_stale(server, "product:42")
    assert ask(server, "product:42")[0] == b"refresh"
    assert output(start("get", "42")) == "old"

    make_stale(server, "product:x")
    assert output(start("get", "x")) == "old"


@every_language
def test_a_failed_load_makes_it_unavailable(start, server):
    server.call("CONFIG", "SET", "cacheguard.backoff", 60_000)
    assert "the query failed" in failure(start("get", "x"))
    assert "product:x is unavailable" in failure(start("get", "x"))


@every_language
def test_busy(start, server):
    ask(server, "product:42")
    server.call("LOCK.ACQUIRE", "lock:42", "EX", 60)
    reader, buyer = start("get", "42"), start("buy", "42")
    assert "product:42 is busy" in failure(reader)
    assert "lock:42 is busy" in failure(buyer)


@every_language
def test_a_buyer_waits_for_the_lock_and_releases_it(start, server):
    owner, fence = server.call("LOCK.ACQUIRE", "lock:42", "EX", 60)
    monitor = server.connect()
    monitor.call("MONITOR")
    buyer = start("buy", "42")
    wait_until(lambda: monitor.has_reply(0.1) and b"LOCK.ACQUIRE" in monitor.read())
    server.call("LOCK.RELEASE", "lock:42", owner)
    assert int(output(buyer).removeprefix("bought with fence ")) > fence
    assert not server.call("EXISTS", "lock:42")


@pytest.mark.parametrize("program", ["node"], indirect=True)
def test_callers_share_one_connection(start, server):
    before = server.info("stats")["total_connections_received"]
    assert output(start("get", *["42"] * 20)).split() == ["teapot"] * 20
    assert len(set(output(start("buy", "42", "42", "42")).splitlines())) == 3
    assert server.info("stats")["total_connections_received"] == before + 2
    stats = {name.lower(): stat for name, stat in server.info("commandstats").items()}
    assert stats["cmdstat_cache.fill"]["calls"] == 1
