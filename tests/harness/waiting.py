"""Waiting for a condition, which is how tests stay right on a loaded machine."""

import time
from typing import Callable, Optional, TypeVar

T = TypeVar("T")

PATIENCE_S = 60.0


def wait_for(condition: Callable[[], Optional[T]], what: str, timeout_s: float = PATIENCE_S) -> T:
    """Polls until the condition gives something true, and returns that."""
    deadline = time.monotonic() + timeout_s
    pause_s = 0.005
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout_s:g} s for {what}")
        time.sleep(pause_s)
        pause_s = min(pause_s * 1.5, 0.2)
    return value
