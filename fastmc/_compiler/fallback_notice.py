"""Tells the user, once, when a run spends long in a function that did not compile."""

import logging
import time
from collections.abc import Callable

NOTICE_DELAY_SECONDS = 2.0

_reported_reasons: dict[str, object] = {}


class FallbackNotice[**Parameters, Result]:
    """Calls `evaluate`, and logs `reason` when the calls have taken `NOTICE_DELAY_SECONDS`.

    It is not a warning, since a filter could turn that into an error that depends on timing.
    """

    def __init__(self, evaluate: Callable[Parameters, Result], name: str, reason: str) -> None:
        self._evaluate, self._name, self._reason, self._seconds = evaluate, name, reason, 0.0

    def __call__(self, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        start = time.perf_counter()
        result = self._evaluate(*args, **kwargs)
        self._seconds += time.perf_counter() - start
        if self._seconds > NOTICE_DELAY_SECONDS and self._reason not in _reported_reasons:
            token = object()  # so that one thread alone logs
            if _reported_reasons.setdefault(self._reason, token) is token:
                logging.getLogger("fastmc").warning(
                    "fastmc is calling %s in Python, point by point, which is slow. It did not "
                    "compile because of this: %s",
                    self._name,
                    self._reason,
                )
        return result
