"""The linear congruential generator."""

import numbers
import secrets
from typing import Any, Self

import numpy as np

from fastmc._bitgen.affine_map import Affine, get_cached_power
from fastmc._bitgen.lcg_kernels import MAX_FRACTION, build_jump_table, get_fill_task
from fastmc._runtime.validation import Size, validate_integer, validate_shape, warn_unreliable

_GRAIN_SIZE = 2**15  # the minimum number of values that justifies a thread


def _validate_non_negative(value: object, name: str) -> int:
    """Return `value` as a non-negative int of any size."""
    if not isinstance(value, numbers.Integral):
        return validate_integer(
            value, name, maximum=2**53
        )  # a larger float has lost its low digits
    if value < 0:
        raise ValueError(f"{name} must be non-negative, got {value}")
    return int(value)


class LCG:
    """The generator ``x <- (a x + c) mod m``, in exact arithmetic.

    It is intended for teaching and for reproducing old results. Use `fastmc.random` otherwise.
    Drawing beyond the period gives a `ReliabilityWarning`.

    Parameters
    ----------
    a, c : int, optional
        The multiplier and the increment. The defaults are those of Knuth's MMIX.
    m : int, optional
        The modulus, from 2 to ``2**64``.
    seed : int, optional
        The state before the first draw. By default it comes from the operating system.

    Attributes
    ----------
    state : int
        The current `x`.

    Examples
    --------
    >>> import fastmc
    >>> lcg = fastmc.LCG(9, 3, 1024, seed=0)
    >>> lcg.raw(4)
    array([  3,  30, 273, 412], dtype=uint64)
    >>> lcg.has_full_period
    True
    """

    def __init__(
        self,
        a: int = 6364136223846793005,
        c: int = 1442695040888963407,
        m: int = 2**64,
        seed: int | None = None,
    ) -> None:
        m = _validate_non_negative(m, "m")
        if not 2 <= m <= 2**64:
            raise ValueError(f"m must lie between 2 and 2**64, got {m}")
        self._step = Affine(
            _validate_non_negative(a, "a") % m, _validate_non_negative(c, "c") % m, m
        )
        self.state = (
            1 + secrets.randbelow(m - 1)
            if seed is None
            else _validate_non_negative(seed, "seed") % m
        )
        self._distinct: int | None = None  # the number of distinct values from the first draw on
        self._steps = 0  # since the first draw

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_step": tuple(self._step)}  # the keys are those of format version 1

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _step=Affine(*state["_step"]))

    def __repr__(self) -> str:
        return "LCG(a={}, c={}, m={}, seed={})".format(*self._step, self.state)

    @property
    def has_full_period(self) -> bool:
        """Whether every seed visits all `m` states, by the Hull-Dobell conditions."""
        return self._step.has_full_period

    def advance(self, k: int) -> Self:
        """Skip `k` values, in ``O(log k)`` time.

        Parameters
        ----------
        k : int
            The number of values, at least 0.

        Returns
        -------
        LCG
            This generator.

        Examples
        --------
        >>> import fastmc
        >>> fastmc.LCG(48271, 0, 2**31 - 1, seed=1).advance(9999).raw()
        399268537
        """
        k = _validate_non_negative(k, "k")
        self.state = self._step.power(k)(self.state)
        if self._distinct is not None:
            self._steps += k
        return self

    def raw(self, size: Size = None) -> Any:
        """Return the next states `x`.

        Parameters
        ----------
        size : int or tuple of int, optional

        Returns
        -------
        ndarray of uint64, or int if `size` is None

        Examples
        --------
        >>> import fastmc
        >>> fastmc.LCG(9, 3, 1024, seed=0).raw()
        3
        """
        return self._draw_values(size, as_fraction=False)

    def random(self, size: Size = None) -> Any:
        """Return the next values of ``x / m``. They are below 1, even after rounding.

        Parameters
        ----------
        size : int or tuple of int, optional

        Returns
        -------
        ndarray of float64, or float if `size` is None

        Examples
        --------
        >>> import fastmc
        >>> fastmc.LCG(9, 3, 1024, seed=0).random(2) * 1024
        array([ 3., 30.])
        """
        return self._draw_values(size, as_fraction=True)

    def _draw_values(self, size: Size, as_fraction: bool) -> Any:
        a, c, m = step = self._step
        if size is None:
            self._count_draws(1)
            self.state = x = (a * self.state + c) % m
            return min(x / m, MAX_FRACTION) if as_fraction else x
        shape = size if type(size) is int and size >= 0 else validate_shape(size)
        out = np.empty(shape, np.float64 if as_fraction else np.uint64)
        self._count_draws(out.size)
        fill = get_fill_task(m, as_fraction)
        fill.run(out.size, _GRAIN_SIZE, self.state, build_jump_table(step), out)
        self.state = get_cached_power(step, out.size)(self.state)
        return out

    def _count_draws(self, count: int) -> None:
        """Record `count` more draws, and warn if they exceed the period."""
        distinct_count = self._distinct or self._step.count_distinct_values(self.state)
        if count and self._steps + count > distinct_count:
            warn_unreliable(
                f"the LCG has exceeded its period: its values repeat after {distinct_count} draws. "
                "Use a larger m with a full period, or fastmc.random"
            )
        self._distinct = distinct_count
        self._steps += count
