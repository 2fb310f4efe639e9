"""Polling with a timeout."""

import time


def wait_until(condition, description, timeout_seconds=300, poll_interval=0.5):
    """Call `condition` until it returns a truthy value, and return that."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"Waited {timeout_seconds} s for {description}"
        time.sleep(poll_interval)
    return result
