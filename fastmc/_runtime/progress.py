"""Progress bars."""

__lazy_modules__ = ["tqdm"]

import functools
import sys
import textwrap
import threading
import time
from collections.abc import Callable
from typing import Self

from tqdm import tqdm  # the text bar works in notebooks too, and needs no widgets

DELAY_SECONDS = 2.0  # by default, a shorter call shows no bar
_MAX_STATUS_LENGTH = 60


def _is_interactive() -> bool:
    is_notebook = type(sys.stderr).__module__.startswith("ipykernel")
    return is_notebook or (sys.stderr is not None and sys.stderr.isatty())


@functools.cache
def _define_bar_class() -> type:
    class Bar(tqdm):
        monitor_interval = 0  # tqdm's monitor thread would outlive the bar

    Bar.set_lock(threading.RLock())  # tqdm's default lock fixes the multiprocessing start method
    return Bar


class ProgressBar:
    """A progress bar on standard error.

    If `enabled` is None, it appears after `DELAY_SECONDS`, in a terminal or a notebook only.
    """

    def __init__(self, enabled: bool | None, total: float, unit: str = "points") -> None:
        self._enabled, self._total, self._unit = enabled, total, unit
        self._start_time = time.monotonic()
        self._bar: tqdm | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def update(self, completed: float, format_status: Callable[[], str] = str) -> None:
        """Set the `completed` count. `format_status` is called only if the bar is visible."""
        if self._enabled is None and time.monotonic() - self._start_time > DELAY_SECONDS:
            self._enabled = _is_interactive()
        if not self._enabled:
            return
        status = textwrap.shorten(format_status(), _MAX_STATUS_LENGTH, placeholder=" ...")
        if self._bar is None:
            options = {"unit": f" {self._unit}", "unit_scale": True, "postfix": status}
            self._bar = _define_bar_class()(total=self._total, initial=completed, **options)
        self._bar.set_postfix_str(status, refresh=False)
        self._bar.update(completed - self._bar.n)
