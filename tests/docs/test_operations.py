"""The tables of docs/operations.md agree with the module."""

import re

import pytest
from redis import ResponseError

from tests.support import ROOT

PAGE = (ROOT / "docs/operations.md").read_text()
UNITS = {"kb": 1 << 10, "mb": 1 << 20, "gb": 1 << 30}


def rows(first_heading):
    """The cells of each row of the tables whose first column has that heading."""
    tables = re.findall(rf"^\| {first_heading} \|.*\n.*\n((?:\|.*\n)+)", PAGE, re.M)
    return [row[2:-2].split(" | ") for table in tables for row in table.splitlines()]


def plain(value):
    return str(int(value[:-2]) * UNITS[value[-2:]]) if value[-2:] in UNITS else value


SETTINGS = {f"cacheguard.{name.strip('`')}": rest for name, *rest in rows("Setting")}


def test_every_setting_is_listed_with_its_default(r):
    defaults = {name: plain(default) for name, (default, *_) in SETTINGS.items()}
    assert r.config_get("cacheguard.*") == defaults


def test_every_range_is_the_one_enforced(r):
    for name, (_, allowed, _) in SETTINGS.items():
        least, word, most = allowed.split()
        edges = {least: -1, most: +1} if word == "to" else {least: -1}
        for edge, outwards in edges.items():
            r.config_set(name, edge)
            with pytest.raises(ResponseError, match="CONFIG SET failed"):
                r.config_set(name, "maybe" if edge == "yes" else int(plain(edge)) + outwards)


def test_every_info_field_is_described(server):
    described = {name for cell, _ in rows("Field") for name in re.findall(r"`(\w+)`", cell)}
    assert {f"cacheguard_{name}" for name in described} == server.info("cacheguard").keys()
    watched = {name for cell, _ in rows("Alert on") for name in re.findall(r"`(\w+)`", cell)}
    assert watched and watched <= described
