"""Structural types for SciPy's distribution objects, with the members that fastmc uses.

A *family* is an object such as ``stats.norm``. Calling it with parameters gives a *frozen*
distribution. Both belong to the *classic* interface; ``stats.Normal`` belongs to the *new* one.
"""

from collections.abc import Callable
from typing import Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastmc._runtime.type_aliases import FloatArray

Parameter: TypeAlias = float | np.ndarray  # an array is int64 or float64
ParsedParameters: TypeAlias = tuple[
    tuple[Parameter, ...], Parameter, Parameter
]  # shapes, loc, scale


class Family(Protocol):
    """An instance of `rv_continuous` or `rv_discrete`."""

    name: str
    numargs: int  # the number of shape parameters
    shapes: str  # their names
    a: float  # the lower bound of the support
    b: float  # the upper bound
    inc: int  # the spacing of a discrete support
    support: Callable[..., tuple[float, float]]
    _cdf: Callable[..., FloatArray]
    _argcheck: Callable[..., NDArray[np.bool_]]
    _get_support: Callable[..., tuple[float, float]]
    _parse_args: Callable[..., ParsedParameters]
    _parse_args_rvs: Callable[..., tuple[list[FloatArray], FloatArray, FloatArray, object]]
    _rvs: Callable[..., FloatArray]


class Univariate(Protocol):
    """A distribution of either interface in one dimension. Its parameters may be arrays."""

    support: Callable[[], tuple[float, float]]
    median: Callable[[], float]
    logpdf: Callable[[ArrayLike], FloatArray]
    pmf: Callable[[ArrayLike], FloatArray]
    cdf: Callable[[ArrayLike], FloatArray]


class Frozen(Univariate, Protocol):
    """A family with its parameters."""

    dist: Family
    args: tuple[Parameter, ...]
    kwds: dict[str, Parameter]
    rvs: Callable[..., FloatArray]
