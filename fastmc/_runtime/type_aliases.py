"""Types that every layer uses in its annotations."""

from collections.abc import Callable, Sequence
from typing import Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

FloatArray: TypeAlias = NDArray[np.float64]
IntArray: TypeAlias = NDArray[np.int64]
WordArray: TypeAlias = NDArray[np.uint64]
BoolArray: TypeAlias = NDArray[np.bool_]

# What ``rng=`` accepts (SPEC 7). fastmc's generators are subclasses of NumPy's.
Seed: TypeAlias = (
    int
    | np.integer
    | Sequence[int]
    | NDArray[np.integer]
    | np.random.SeedSequence
    | np.random.BitGenerator
    | np.random.Generator
    | np.random.RandomState
    | None
)

# A density or an integrand, ``f(x, *args)``. The user chooses the types of `args`.
PointFunction: TypeAlias = Callable[..., ArrayLike]


class SupportsRvs(Protocol):
    """A frozen distribution of SciPy's classic interface, such as ``stats.norm(0, 1)``."""

    @property
    def rvs(self) -> Callable[..., ArrayLike]: ...


class SupportsSample(Protocol):
    """A `fastmc.Distribution`, or one of SciPy's newer interface, such as ``stats.Normal()``."""

    @property
    def sample(self) -> Callable[..., ArrayLike]: ...


# A distribution as users pass it. A sequence stands for independent coordinates.
DistributionLike: TypeAlias = SupportsRvs | SupportsSample | Sequence[SupportsRvs | SupportsSample]
