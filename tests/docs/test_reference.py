"""docs/commands.md has every command, with the syntax and the errors that the module really has."""

import re
import struct

import pytest
from redis import ResponseError

from scripts.syntax import PAGE, command_docs, refreshed

TEXT = PAGE.read_text()
LONGEST_HOLD = struct.pack("<BBqqII", 1, 1, 2**60, 1, 2**32 - 1, 0) + b"me"
FILTER_WITHOUT_PAGES = struct.pack("<Bd9B", 2, 0.01, 2, 0, 0, 1, 1, 1, 1, 0, 0)

# Run in order. Those that succeed set the scene for those that follow.
MISTAKES = [
    "CACHE.GET",
    "HOT.SYNC k WAIT",
    "CACHE.GETORLOAD k",
    "CACHE.GET k SOON",
    "HOT.SYNC k WAIT 1 WAIT 1",
    "CACHE.EXPIRE k EX 1 PX 1",
    "CACHE.EXPIRE k EX 1 JITTER 101",
    "CACHE.GETORLOAD k EX 60 MAXLOADS 1",
    "CACHE.FILL k value token",
    "CACHE.SHED " + "o" * 129 + " 0",
    "SET string abc",
    "CACHE.GETORLOAD k EX 60 FILTER string 1",
    "CBF.ADD filter 1",
    "CBF.RESERVE filter 1 100",
    "CBF.RESERVE filter 0.01 1000000000",
    "CBF.RESERVE filter 0.01 100",
    "CBF.RESERVE filter 0.01 100",
    "CBF.READY filter",
    ("CBF.APPLY", "part", FILTER_WITHOUT_PAGES),
    "CBF.INFO part",
    "HOT.PROMOTE " + "k" * 1025,
    "HOT.PROMOTE k{~0}",
    ("LOCK.ACQUIRE", "lock", "EX", 60, "OWNER", ""),
    ("LOCK.APPLY", "lock", LONGEST_HOLD),
    "LOCK.ACQUIRE lock EX 60 OWNER me REENTRANT",
    "LOCK.ACQUIRE lock EX 60 OWNER me SHARED",
    ("EVAL", "return redis.pcall('LOCK.ACQUIRE', KEYS[1], 'EX', 60, 'EPHEMERAL')", 1, "lock"),
    "CONFIG SET cacheguard.max-origins 1 cacheguard.max-origin-queue 0",
    "CACHE.GETORLOAD loading EX 60 ORIGIN db MAXLOADS 1",
    "CACHE.GETORLOAD k EX 60 ORIGIN db WAIT 10",
    "CACHE.GETORLOAD k EX 60 ORIGIN another",
    "CONFIG SET cacheguard.max-leases 1 cacheguard.max-waiters 0",
    "CACHE.GETORLOAD k EX 60",
    "CACHE.GETORLOAD loading EX 60 WAIT 10",
    "CONFIG SET cacheguard.lock-max-holders 1 cacheguard.lock-max-waiters 0",
    "LOCK.ACQUIRE lock EX 60 WAIT 10",
    "LOCK.ACQUIRE readers EX 60 SHARED",
    "LOCK.ACQUIRE readers EX 60 SHARED",
    "CONFIG SET cacheguard.lock-max-ephemeral 0",
    "LOCK.ACQUIRE k EX 60 EPHEMERAL",
    "CONFIG SET cacheguard.hot-max-keys 0 cacheguard.hot-max-value-size 2",
    "HOT.PROMOTE k",
    "HOT.PROMOTE string",
    "CONFIG SET maxmemory 50mb",
    "CBF.RESERVE large 0.01 100000000",
]


@pytest.fixture
def commands(server):
    return command_docs(server)


def test_each_command_is_there_with_its_current_syntax(commands):
    assert refreshed(TEXT, commands) == TEXT, "run scripts/reference"


def test_a_changed_syntax_is_noticed(commands):
    for docs in commands.values():
        before = docs.get("arguments", [])
        docs["arguments"] = [*before, {"name": "more", "type": "string"}]
        assert refreshed(TEXT, commands) != TEXT
        docs["arguments"] = before


def test_a_new_or_a_removed_command_is_noticed(commands):
    with pytest.raises(LookupError, match=r"section of LOCK\.NEW"):
        refreshed(TEXT, commands | {"LOCK.NEW": {"summary": "New."}})
    del commands["HOT.TOP"]
    with pytest.raises(LookupError, match=r"section of HOT\.TOP"):
        refreshed(TEXT, commands)


def test_each_section_has_a_reply_errors_and_an_example():
    sections = re.findall(r"^### (\S+)\n(.*?)(?=^##)", TEXT, re.M | re.S)
    assert len(sections) == TEXT.count("\n### ")
    for name, body in sections:
        assert "**Reply:**" in body and "**Errors:**" in body, name
        assert re.search(rf"^> {re.escape(name)}\b", body, re.M), name


def test_each_quoted_error_is_one_that_the_server_gives(server):
    with server.connect() as connection:
        commands = (line.split() if isinstance(line, str) else line for line in MISTAKES)
        replies = [connection.send(*command).reply() for command in commands]
    errors = [str(reply) for reply in replies if isinstance(reply, ResponseError)]
    quoted = re.findall(r"`((?:ERR|OOM|WRONGTYPE) [^`]+)`", TEXT)
    patterns = {".+".join(map(re.escape, quote.split("..."))): quote for quote in quoted}
    unseen = [
        quote
        for pattern, quote in patterns.items()
        if not any(re.fullmatch(pattern, error) for error in errors)
    ]
    assert quoted
    assert unseen == [], "the server gave:\n" + "\n".join(errors)
