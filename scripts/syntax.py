"""The syntax in docs/commands.md, generated from COMMAND DOCS. Run it with scripts/reference.

A public command has a section, which opens with its syntax. An internal one has a line in a list,
which does too. The rest of the page is written by hand.
"""

import re
from typing import Any

from tests.support import ROOT, Server, as_map, text

PAGE = ROOT / "docs/commands.md"
WIDTH = 88

SECTION = re.compile(r"^### ([A-Z]+\.[A-Z]+)\n\n(?:```text\n[^`]*```\n\n)?", re.M)
LIST_LINE = re.compile(r"^- `([A-Z]+\.[A-Z]+)[^`]*`:", re.M)


def spell(argument: Any) -> str:
    """One argument, in the notation of the server's own reference."""
    fields = as_map(argument)
    kind, flags = fields["type"], fields.get("flags", [])
    parts = [spell(part) for part in fields.get("arguments", [])]
    forms = {"oneof": " | ".join(parts), "block": " ".join(parts), "pure-token": ""}
    body = forms.get(kind, fields["name"])
    if "multiple" in flags:
        body += f" [{body} ...]"
    body = f"{fields.get('token', '')} {body}".strip()
    if "optional" in flags:
        return f"[{body}]"
    return f"<{body}>" if kind == "oneof" else body


def syntax(name: str, docs: dict[str, Any]) -> str:
    lines = [name]
    for argument in map(spell, docs.get("arguments", [])):
        if len(f"{lines[-1]} {argument}") > WIDTH:
            lines.append("   ")
        lines[-1] += f" {argument}"
    return "\n".join(lines)


def command_docs(server: Server) -> dict[str, dict[str, Any]]:
    with server.connect() as connection:
        names = connection.call("COMMAND", "LIST", "FILTERBY", "MODULE", "cacheguard")
        reply = as_map(text(connection.call("COMMAND", "DOCS", *names)))
    return {name.upper(): as_map(docs) for name, docs in reply.items()}


def refreshed(page: str, commands: dict[str, dict[str, Any]]) -> str:
    """The page with current syntax. Raises if it lacks a command, or has one too many."""
    internal = {name for name, docs in commands.items() if docs["summary"].startswith("Internal")}
    for what, place, names in (
        ("section", SECTION, commands.keys() - internal),
        ("list line", LIST_LINE, internal),
    ):
        if differing := names ^ set(place.findall(page)):
            raise LookupError(f"add or remove the {what} of {', '.join(sorted(differing))}")
    spelled = {name: syntax(name, docs) for name, docs in commands.items()}
    page = SECTION.sub(lambda at: f"### {at[1]}\n\n```text\n{spelled[at[1]]}\n```\n\n", page)
    return LIST_LINE.sub(lambda at: f"- `{spelled[at[1]]}`:", page)


if __name__ == "__main__":
    with Server() as running:
        PAGE.write_text(refreshed(PAGE.read_text(), command_docs(running)))
