"""Seeded streams of every command, mixed with the server's own, on a handful of keys."""

import random
from collections import Counter, defaultdict

import pytest
from redis import ResponseError

from tests.commands.grammar import draw, lasting_number, module_commands
from tests.support import assert_persists, assert_same_data, readable, wait_until

INTERNAL = {"cache.apply", "lock.apply", "cbf.apply", "cbf.distrust"}
FAMILIES = ["cache", "lock", "cbf"]
WORDS = [b"a", b"b", b"", b"\x00\xff", b"x\r\n+OK", b"FILTER", b"{", "Ā", b"y" * 300]
EXTREMES = [0, -1, 2**31, 2**53, 2**63 - 1, -(2**63), 2**64, "1e400", "nan", "1.5", " 1", "10%"]


class Stream:
    """Draws commands, reusing the tokens and owners that earlier replies gave."""

    def __init__(self, server, seed, number):
        self.rng = random.Random(seed)
        self.syntax = module_commands(server)
        self.number = number
        self.held = defaultdict(lambda: [b"a"])
        self.successes = Counter()

    def key(self, family):
        """Mostly a key of the right family, so that most commands get past WRONGTYPE."""
        if family not in FAMILIES or self.rng.random() < 0.1:
            family = self.rng.choice(FAMILIES)
        return f"{family}:{self.rng.randrange(3)}"

    def module_command(self):
        name = self.rng.choice(list(self.syntax))
        key = self.key(name.partition(".")[0])

        def value(argument, kind):
            if kind == "key":
                return key if argument == "key" else self.key("cbf")
            if argument in ("token", "owner"):
                return self.rng.choice(self.held[key][-2:])
            if kind == "string":
                return self.rng.choice(WORDS)
            return self.number(self.rng, argument, kind)

        return [name, *draw(self.rng, self.syntax[name], value)]

    def server_command(self):
        key, other = self.key(None), self.key(None)
        choices = [
            *[["DEL", key]] * 6,
            ["UNLINK", key],
            ["GET", key],
            ["MGET", key, other],
            ["SET", key, "plain"],
            ["SET", key, "plain", "NX", "PX", self.number(self.rng, "ms", "integer")],
            ["PEXPIRE", key, self.number(self.rng, "ms", "integer")],
            ["PERSIST", key],
            ["SADD", key, "member"],
            ["RENAME", key, other],
            ["COPY", key, other, "REPLACE"],
            ["MOVE", key, 1],
            ["MEMORY", "USAGE", key],
            ["SWAPDB", 0, 1],
            ["FLUSHDB", "ASYNC"],
        ]
        return self.rng.choice(choices)

    def command(self):
        return self.server_command() if self.rng.random() < 0.2 else self.module_command()

    def damage(self, command):
        """Drop, repeat or replace one argument."""
        name, *words = command
        at = self.rng.randrange(len(words) + 1)
        stray = self.rng.choice(self.rng.choice([EXTREMES, WORDS, words or WORDS]))
        words[at : at + 1] = self.rng.choice([[], [stray], [stray], [stray, *words[at : at + 1]]])
        return [name, *words]

    def observe(self, command, reply):
        if isinstance(reply, ResponseError):
            return
        self.successes[command[0]] += 1
        if isinstance(reply, list) and command[0] in ("cache.getorload", "lock.acquire"):
            secret = reply[2 if command[0] == "cache.getorload" else 0]
            self.held[command[1]] += [secret] if secret else []


def brief_number(rng, name, kind):
    return (
        rng.randint(0, 20)
        if name.endswith(("ms", "milliseconds"))
        else lasting_number(rng, name, kind)
    )


@pytest.mark.parametrize("seed", range(3))
def test_every_copy_of_the_data_is_equal_after_valid_commands(seed):
    def workload(server):
        stream, connection = Stream(server, seed, lasting_number), server.connect()
        # A promotion's copies are renewed for ever, so they never stand still to be compared.
        del stream.syntax["hot.promote"]
        for _ in range(6000):
            command = stream.command()
            stream.observe(command, connection.send(*command).reply())
        assert stream.syntax.keys() - INTERNAL <= stream.successes.keys()

    assert_persists(workload, "--cacheguard.backoff", "600000", "--cacheguard.lease", "600000")


@pytest.mark.parametrize("seed", range(2))
def test_a_refused_command_changes_nothing(server, seed):
    stream, connection = Stream(server, seed, lasting_number), server.connect()
    refused = 0
    for _ in range(3000):
        command = (
            stream.damage(stream.module_command())
            if stream.rng.random() < 0.5
            else stream.command()
        )
        # Inside a transaction no timer runs, and nothing blocks.
        probe = ["DEBUG", "DIGEST"]
        connection.send_all([["MULTI"], probe, command, probe, ["EXEC"]])
        *_, outcome = (connection.reply() for _ in range(5))
        if isinstance(outcome, list):
            before, reply, after = outcome
            stream.observe(command, reply)
            if isinstance(reply, ResponseError) and command[0] in stream.syntax:
                refused += 1
                assert before == after, (command, reply)
    assert refused > 500


@pytest.mark.parametrize("seed", range(3))
def test_waits_and_deadlines_in_any_order_answer_everyone_and_replicate(server, replica, seed):
    stream = Stream(server, seed, brief_number)
    idle, pending = [server.connect() for _ in range(12)], {}

    def collect():
        answered = readable(pending, timeout=20)
        assert answered, f"no reply to {list(pending.values())}"
        for connection in answered:
            stream.observe(pending.pop(connection), connection.reply())
            idle.append(connection)

    for _ in range(4000):
        if not idle:
            collect()
        connection, command = idle.pop(), stream.command()
        if command[0] in stream.syntax and stream.rng.random() < 0.1:
            command = stream.damage(command)
        if any(str(word).upper() == "WAIT" for word in command):
            # The damage must not turn a short wait into a long one.
            command = [20 if isinstance(word, int) and word > 20 else word for word in command]
        connection.send(*command)
        if stream.rng.random() < 0.01:
            connection.close()
            idle.append(server.connect())
        else:
            pending[connection] = command
    while pending:
        collect()

    for key, _ in server.call("HOT.LIST"):
        server.call("HOT.DEMOTE", key)

    def converged():
        replica.catch_up(server)
        assert_same_data(server, replica)
        return server.info("cacheguard")["cacheguard_waiters"] == 0

    wait_until(converged, "equal data and no waiters", ignore=(AssertionError,))
