"""`BuiltinSampler`: one of fastmc's sampling kernels, bound to its parameters."""

from typing import NamedTuple

import numpy as np

from fastmc._cuda.device import copy_beside
from fastmc._execution.tile_function import TileFunction
from fastmc._scipy_compat.protocols import Parameter
from fastmc._tiles.combinators import make_builtin_sampler
from fastmc._variates.sampler_spec import SamplerSpec
from fastmc.random._generator import Generator


class BuiltinSampler(NamedTuple):
    """Samples ``loc + scale * x``, where `x` is drawn by `spec` with `parameters`."""

    spec: SamplerSpec
    parameters: tuple[Parameter, ...] = ()
    loc: Parameter = 0
    scale: Parameter = 1

    def with_loc_scale(self, loc: Parameter, scale: Parameter) -> "BuiltinSampler":
        """Return the sampler of ``loc + scale * y``, where `y` is a draw of this sampler."""
        return BuiltinSampler(
            self.spec, self.parameters, self.loc * scale + loc, self.scale * scale
        )

    def draw(self, rng: Generator, shape: tuple[int, ...]) -> np.ndarray:
        """Return an array of draws. Array parameters broadcast to `shape`."""
        return apply_loc_scale(rng._draw(self.spec, self.parameters, shape), self.loc, self.scale)

    def build_sampler(self) -> TileFunction:
        """Return a source of draws. All parameters must be scalars."""
        return make_builtin_sampler(*self)


def apply_loc_scale(draws: np.ndarray, loc: Parameter, scale: Parameter) -> np.ndarray:
    """Return ``loc + scale * draws``, in place unless integer draws get a fractional `loc`."""
    if isinstance(scale, np.ndarray) or scale != 1:
        draws *= copy_beside(scale, draws)
    if isinstance(loc, np.ndarray) or loc != 0:
        if draws.dtype.kind == "i" and type(loc) is not int:
            if np.count_nonzero(loc % 1):
                return draws + copy_beside(loc, draws)
            loc = np.asarray(loc).astype(draws.dtype)
        draws += copy_beside(loc, draws)
    return draws
