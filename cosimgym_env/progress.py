"""Shows how far long work has come, and how long the rest will take."""

import sys
from contextlib import closing
from dataclasses import dataclass
from time import monotonic

from cosimgym_env.model_api import require

_SECONDS_BEFORE_A_BAR, _SECONDS_BETWEEN_LINES = 1.0, 15.0
_SHARE_FOR_AN_ESTIMATE = 0.3
_COUNT = "{desc}: {n:,} {unit}{postfix}"
_LINE = "{desc}: {n:,} of {total:,} {unit}, about {remaining} left{postfix}"
_BAR = "{desc}: {percentage:3.0f}%|{bar}| {n:,} of {total:,} {unit}, about {remaining} left{postfix}"


@dataclass(frozen=True)
class Progress:
    """Bars on standard error or, without a terminal to draw on, a line now and then."""

    is_shown: bool

    def task(self, label: str, total: int, unit: str) -> "closing[Task]":
        return closing(Task(label, total, unit, 0, self.is_shown))

    def say(self, text: str) -> None:
        if self.is_shown:
            require("tqdm", "train").tqdm.write(text, file=sys.stderr)


class Task:
    """One piece of work. Call it with the number of units that have just been done.

    Without a `total`, only the count is shown until `reach` gives one.
    """

    def __init__(self, label: str, total: int | None, unit: str, done: int, is_shown: bool) -> None:
        self._bar = require("tqdm", "train").tqdm(
            desc=label,
            total=total,
            initial=done,
            unit=unit,
            bar_format=_COUNT if total is None else _BAR,
            delay=_SECONDS_BEFORE_A_BAR,
            leave=False,
            disable=None if is_shown else True,
        )
        self._prints_lines = is_shown and self._bar.disable
        self._label, self._unit, self._result = label, unit, ""
        self._done = self._done_before = done
        self._began = self._printed = monotonic()
        self._is_starting = True

    def __call__(self, count: int) -> None:
        self.reach(self._done + count, self._bar.total)

    def reach(self, done: int, total: int) -> None:
        """For work whose total is an estimate, as under a time limit."""
        self._bar.total = max(done, total)  # tqdm drops a total that is exceeded
        self._bar.bar_format = _BAR
        # The first unit includes starting up. If many are left, it would make the estimate far too long.
        is_starting = self._is_starting and self._done < done < _SHARE_FOR_AN_ESTIMATE * total
        self._is_starting &= done == self._done
        if is_starting:
            self._began, self._done_before = monotonic(), done
            self._bar.unpause()
        self._bar.update(done - self._done)
        self._done = done
        if self._prints_lines and not is_starting and monotonic() - self._printed >= _SECONDS_BETWEEN_LINES:
            print(self._next_line(), file=sys.stderr, flush=True)

    def report(self, result: str) -> None:
        """Show a result beside the bar or, without a terminal, on standard output at once."""
        self._result = result
        self._bar.set_postfix_str(result, refresh=False)
        if self._prints_lines:
            print(self._next_line(), flush=True)

    def close(self) -> None:
        self._bar.close()

    def _next_line(self) -> str:
        self._printed = monotonic()
        line: str = self._bar.format_meter(
            self._done,
            self._bar.total,
            self._printed - self._began,
            prefix=self._label,
            unit=self._unit,
            bar_format=_COUNT if self._bar.total is None else _LINE,
            postfix=self._result,
            initial=self._done_before,
        )
        return line
