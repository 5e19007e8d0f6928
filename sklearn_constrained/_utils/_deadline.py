"""A time limit for searches whose steps cannot be interrupted."""

import math
import time


class Deadline:
    def __init__(self, seconds: float | None) -> None:
        self._last_check = time.monotonic()
        self._end = self._last_check + (seconds or math.inf)

    @property
    def remaining(self) -> float:
        return self._end - time.monotonic()

    def check(self, growth: float = 1.0) -> None:
        """Raise TimeoutError unless a step `growth` times as long as the last one fits."""
        now = time.monotonic()
        if now + growth * (now - self._last_check) > self._end:
            raise TimeoutError
        self._last_check = now


class StepBudget(Deadline):
    """A limit on steps in place of seconds, which is the same in every run."""

    def __init__(self, n_steps: int) -> None:
        super().__init__(None)
        self._steps_left = n_steps

    def check(self, growth: float = 1.0) -> None:
        self._steps_left -= 1
        if self._steps_left < 0:
            raise TimeoutError
