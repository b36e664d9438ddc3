"""One shape for replies, whichever protocol carried them."""

from typing import Any


def text(reply: Any) -> Any:
    """The reply with every byte string in it decoded."""
    if isinstance(reply, bytes):
        return reply.decode(errors="backslashreplace")
    if isinstance(reply, dict):
        return {text(name): text(value) for name, value in reply.items()}
    if isinstance(reply, list | tuple | set):
        return [text(item) for item in reply]
    return reply


def as_map(reply: Any) -> dict[str, Any]:
    """A RESP3 map or a RESP2 flat array, with decoded names and the values as they came."""
    pairs = reply.items() if isinstance(reply, dict) else zip(reply[::2], reply[1::2], strict=True)
    return {text(name): value for name, value in pairs}
