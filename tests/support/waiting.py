"""Waiting on a condition instead of sleeping."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def wait_until(
    condition: Callable[[], T | None],
    what: str = "the condition",
    timeout: float = 20,
    ignore: tuple[type[Exception], ...] = (),
) -> T:
    """Return the first true value of `condition`. Exceptions in `ignore` mean "not yet"."""
    deadline = time.monotonic() + timeout
    pause = 0.002
    while True:
        overdue = time.monotonic() > deadline
        last: object
        try:
            last = value = condition()
            if value:
                return value
        except ignore as error:
            last = error
        if overdue:
            raise TimeoutError(f"waited {timeout} s for {what}; last saw {last!r}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.03)
