"""A time limit for searches whose steps cannot be interrupted."""

import math
import time
from collections.abc import Callable


class Deadline:
    def __init__(
        self, seconds: float | None, clock: Callable[[], float] | None = None
    ) -> None:
        self._clock = clock or time.monotonic
        self._last_check = self._clock()
        self._end = self._last_check + (seconds or math.inf)

    @property
    def remaining(self) -> float:
        return self._end - self._clock()

    @property
    def limit(self) -> float | None:
        """The seconds that are left, or None if there is no limit."""
        return None if self._end == math.inf else max(self.remaining, 1e-9)

    def check(self, growth: float = 1.0) -> None:
        """Raise TimeoutError unless a step `growth` times as long as the last one fits."""
        now = self._clock()
        if now + growth * (now - self._last_check) > self._end:
            raise TimeoutError
        self._last_check = now
