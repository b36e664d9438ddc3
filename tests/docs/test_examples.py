"""Every ```redis fence in the manual is what redis-cli really prints.

A page's fences run in order against one new server. `<name>` in an output stands for any text,
and later commands may use it.
"""

import re
import subprocess

import pytest

from tests.support import ROOT

FENCE = re.compile(r"^```redis\n(.*?)^```", re.M | re.S)
PLACEHOLDER = re.compile(r"<([\w -]+)>")
PAGES = [
    page
    for page in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
    if FENCE.search(page.read_text())
]


def exchanges(page):
    for fence in FENCE.findall(page):
        before, *steps = re.split(r"^> ", fence, flags=re.M)
        assert not before.strip(), f"no command before {before!r}"
        for step in steps:
            command, _, output = step.partition("\n")
            yield command, output


def tidy(output):
    lines = [line.rstrip() for line in output.splitlines()]
    return "\n".join(line for line in lines if line and not re.fullmatch(r"\(\d+\.\d+s\)", line))


def replay(page, port):
    names = {}
    with subprocess.Popen(
        ["redis-cli", "--no-raw", "-p", str(port)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as cli:
        for command, expected in exchanges(page):
            typed = PLACEHOLDER.sub(lambda name: names.get(name[1], name[0]), command)
            # redis-cli itself refuses the lone quote, which marks the end of the reply.
            print(typed, '"', sep="\n", file=cli.stdin, flush=True)
            printed = ""
            for line in cli.stdout:
                if line == "Invalid argument(s)\n":
                    break
                printed += line
            parts = PLACEHOLDER.split(tidy(expected))
            match = re.fullmatch("(.+?)".join(map(re.escape, parts[::2])), tidy(printed))
            assert match, f"> {command}\nthe page shows:\n{expected}\nredis-cli printed:\n{printed}"
            names.update(zip(parts[1::2], match.groups(), strict=True))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_print_what_the_page_shows(page, server):
    replay(page.read_text(), server.port)


def test_a_wrong_example_is_noticed(server):
    page = '```redis\n> ECHO a\n"<word>"\n\n> ECHO <word>b\n"%s"\n```'
    replay(page % "ab", server.port)
    with pytest.raises(AssertionError, match="redis-cli printed"):
        replay(page % "ba", server.port)
