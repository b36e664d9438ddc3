"""No command reads or writes a key that its caller may not."""

import random

import pytest
from redis import ResponseError

from tests.commands.grammar import draw, lasting_number, module_commands
from tests.support import as_map
from tests.support.persistence import snapshot

# What each command must demand of its key, judged by what it does and what its reply shows.
NEEDS = {
    "R": "cache.get lock.info cbf.exists cbf.mexists cbf.count cbf.info",
    "W": "cache.fill cache.absent cache.fail cache.cancel cache.set cache.expire cache.invalidate "
    "lock.release lock.extend lock.apply cbf.reserve cbf.ready cbf.apply hot.demote hot.sync",
    "RW": "cache.getorload cache.apply lock.acquire cbf.add cbf.madd cbf.del cbf.mdel hot.promote",
}
KEYED = {name: needs for needs, names in NEEDS.items() for name in names.split()}
KEYLESS = {"cache.origins", "cache.shed", "cbf.distrust", "hot.top", "hot.list"}
ADMIN = {"cache.apply", "cache.shed", "lock.apply", "cbf.apply", "cbf.distrust"}
SECRETS = ["secret:string", "secret:entry", "secret:lock", "secret:guard"]


@pytest.fixture
def syntax(server):
    return module_commands(server)


@pytest.fixture
def login(server):
    def login(*rules):
        server.call("ACL", "SETUSER", "app", "reset", "on", ">password", "+@all", *rules)
        connection = server.connect()
        connection.call("AUTH", "app", "password")
        return connection

    return login


@pytest.fixture
def secrets(server):
    """Stores a key of each kind, and gives a function that reads their state."""
    server.call("SET", "secret:string", "classified")
    server.call("CACHE.SET", "secret:entry", "classified", "EX", 600, "STALE", 1000)
    server.call("LOCK.ACQUIRE", "secret:lock", "EX", 600, "OWNER", "classified")
    server.call("CBF.RESERVE", "secret:guard", 0.01, 100, "GUARD")
    server.call("CBF.READY", "secret:guard")
    return lambda: (
        server.call("DEBUG", "DIGEST-VALUE", *SECRETS),
        [server.call("PEXPIRETIME", key) for key in SECRETS],
        as_map(server.call("CBF.INFO", "secret:guard")),
    )


def example(rng, name, syntax, key, filter_key="public:guard"):
    """A valid command whose text arguments try to pass for a keyword or a key."""

    def value(argument, kind):
        if kind == "key":
            return key if argument == "key" else filter_key
        if kind == "string":
            return rng.choice(["FILTER", "filter", "filter\0x", "ORIGIN", *SECRETS])
        return lasting_number(rng, argument, kind)

    return [name, *draw(rng, syntax[name], value)]


def denied(connection, command):
    return str(connection.send(*command).reply()).startswith("NOPERM")


def test_every_command_is_accounted_for(syntax):
    assert syntax.keys() == KEYED.keys() | KEYLESS


@pytest.mark.parametrize("granted", ["", "R", "W", "RW"])
def test_a_command_runs_only_with_the_permissions_that_it_needs(syntax, login, secrets, granted):
    rng = random.Random(1)
    app = login("~public:*", *([f"%{granted}~secret:*"] if granted else []))
    for name, needs in KEYED.items():
        for key in SECRETS * 5:
            command = example(rng, name, syntax, key)
            assert denied(app, command) != (set(needs) <= set(granted)), command


def test_a_reader_changes_nothing(server, syntax, login, secrets):
    rng, app, before = random.Random(2), login("%R~*"), snapshot(server)
    for name in KEYED:
        for key in [*SECRETS, "missing"] * 5:
            app.send(*example(rng, name, syntax, key)).reply()
    assert snapshot(server) == before


def test_a_writer_is_shown_nothing_that_is_stored(server, syntax, login, secrets):
    rng, app = random.Random(3), login("%W~*")
    for name in KEYED:
        for key in SECRETS * 5:
            server.call("COPY", key, "target", "REPLACE")
            assert "classified" not in str(app.send(*example(rng, name, syntax, "target")).reply())


def test_no_argument_reaches_a_forbidden_key(server, syntax, login, secrets):
    rng, app, before = random.Random(4), login("~public:*", "-@admin"), secrets()
    for name in syntax:
        for _ in range(100):
            command = example(rng, name, syntax, f"public:{rng.randrange(50)}")
            assert not (name in KEYED.keys() - ADMIN and denied(app, command)), command
            assert "classified" not in str(app.send(*command).reply())
        assert secrets() == before, name
    assert server.info("cacheguard")["cacheguard_guard_refused"] == 0


def test_the_guard_needs_read_permission_wherever_it_stands(syntax, login, secrets):
    rng = random.Random(5)
    commands = [example(rng, "cache.getorload", syntax, "public:1", "guard") for _ in range(400)]
    guarded = [command for command in commands if "guard" in command]
    assert len(guarded) > 100
    app = login("~public:*", "%W~guard")
    assert all(denied(app, command) for command in guarded)
    app = login("~public:*", "%R~guard")
    assert not any(denied(app, command) for command in guarded)


def test_scripts_and_plain_get_are_held_to_the_same_rules(syntax, login, secrets):
    rng, app, before = random.Random(6), login("~public:*"), secrets()
    assert denied(app, ["GET", "secret:entry"])
    for name in KEYED:
        command = example(rng, name, syntax, rng.choice(SECRETS))
        with pytest.raises(ResponseError, match=r"No permissions|can't access"):
            app.call("EVAL", "return redis.call(unpack(ARGV))", 0, *command)
    assert secrets() == before


def test_categories_cover_the_commands_where_the_server_supports_them(server, syntax, login):
    rng = random.Random(7)

    def members(category):
        app = login("~*", f"-@{category}")
        return {name for name in syntax if denied(app, example(rng, name, syntax, "key"))}

    if server.version < (7, 2):
        assert members("write") == members("admin") == set()
        return
    assert members("admin") == ADMIN
    assert members("dangerous") == ADMIN | {"hot.top", "hot.list"}
    assert members("write") >= {name for name, needs in KEYED.items() if "W" in needs}
    assert members("read") & KEYED.keys() == set(NEEDS["R"].split())
    assert members("blocking") == {"cache.getorload", "lock.acquire", "hot.sync"}
