"""Keeps one kernel's saves to a tenth of a core over time."""

import resource
import time

# A little under a tenth, for the costs that cannot be measured, such as ending a large process.
_SHARE = 0.09
# The processor seconds that may be saved up.
_MOST_SECONDS = 1.0


class Allowance:
    def __init__(self) -> None:
        self._seconds, self._as_of = _MOST_SECONDS, time.monotonic()
        # What the last save cost in its own process.
        self.estimate = 0.0

    def seconds_until_affordable(self) -> float:
        self.spend(0)
        return max(0.0, (min(self.estimate, _MOST_SECONDS) - self._seconds) / _SHARE)

    def spend(self, seconds: float) -> None:
        now = time.monotonic()
        self._seconds = min(_MOST_SECONDS, self._seconds + (now - self._as_of) * _SHARE) - seconds
        self._as_of = now


def processor_seconds() -> float:
    """What this thread and the processes that have been waited for have used."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.thread_time() + children.ru_utime + children.ru_stime
