"""`sample`: selects the fastest accurate sampling method for a distribution, and draws from it."""

import functools
import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from fastmc._cuda.device import Device, UnsupportedOnDeviceError, resolve_device
from fastmc._distributions.base import DistributionBase
from fastmc._distributions.builtin import apply_loc_scale
from fastmc._distributions.conversion import validate_distribution
from fastmc._distributions.device_drawing import draw_points
from fastmc._distributions.drawing import Size, draw_from_stream, get_sample_shape
from fastmc._distributions.from_data import from_histogram, from_weights
from fastmc._distributions.public import Distribution
from fastmc._distributions.scipy.conversion import ELLIPTICAL_FAMILIES, convert_scipy_distribution
from fastmc._distributions.scipy.parameters import (
    ensure_frozen,
    find_builtin_sampler,
    get_batch_shape,
    get_parameter_shape,
    identify_any_family,
    validate_parameters,
)
from fastmc._distributions.scipy.rvs_fallback import make_rvs_sampler
from fastmc._distributions.scipy.tabulation import build_table, get_table_threshold
from fastmc._runtime.type_aliases import DistributionLike, Seed
from fastmc._scipy_compat.fingerprint import get_cache_entry
from fastmc._scipy_compat.private_api import get_histogram, parse_parameters
from fastmc._scipy_compat.protocols import Frozen
from fastmc.random._generator import Generator
from fastmc.random._private_key import Subkey, derive_subkey, make_subkey_generator

# From a subkey, a shape and a device (None for the CPU) to draws.
Method = Callable[[Subkey, tuple[int, ...], Device | None], np.ndarray]

_NAME = "distribution"  # the parameter that error messages name


def _make_method(draw: Callable[[Generator, tuple[int, ...]], np.ndarray]) -> Method:
    return functools.partial(draw_from_stream, draw)


def _make_distribution_method(distribution: DistributionBase) -> Method:
    return _make_method(functools.partial(draw_points, distribution))


def _draw_from_subkey_generator[Argument](
    draw: Callable[[Generator, Argument], np.ndarray], subkey: Subkey, size: Argument
) -> np.ndarray:
    """Return ``draw(make_subkey_generator(subkey), size)``, using a pooled generator."""
    key, nonce = subkey
    return draw_from_stream(draw, (key, (int(nonce) - 1) % 2**64), size)


def _find_data_method(distribution: Frozen) -> Method | None:
    """Return the method for `rv_histogram` or for `rv_discrete` with values, or else None."""
    family: Any = getattr(distribution, "dist", None)
    if type(family) is sys.modules["scipy.stats"].rv_histogram:
        _, loc, scale = parse_parameters(distribution)
        table = from_histogram(*get_histogram(family))._implementation
        return _make_method(
            lambda rng, shape: apply_loc_scale(draw_points(table, rng, shape), loc, scale)
        )
    if type(family).__name__ == "rv_sample":
        _, loc, scale = parse_parameters(distribution)
        values = family.xk * np.asarray(scale) + loc  # promotes narrow dtypes, as `rvs` does
        return _make_distribution_method(from_weights(family.pk, values)._implementation)
    return None


class _FallbackMethod:
    """Uses a table for `table_threshold` or more draws, and SciPy's sampler for fewer.

    `is_immutable` says that the distribution runs only SciPy's code. Only then is its table
    cached, and only then does it get a pooled generator, which user code might retain.
    """

    def __init__(
        self,
        distribution: Frozen,
        batch_shape: tuple[int, ...],
        table_threshold: float,
        is_immutable: bool,
    ) -> None:
        self.distribution = distribution
        self._table_threshold = table_threshold
        self._is_immutable = is_immutable
        self._draw_rvs = make_rvs_sampler(distribution, batch_shape)

    def __call__(self, subkey: Subkey, shape: tuple[int, ...], device: Device | None) -> np.ndarray:
        count = math.prod(shape)
        if count >= self._table_threshold:
            get_table = _get_cached_table if self._is_immutable else _get_cached_table.__wrapped__
            rounded_count = 1 << count.bit_length() - 1  # so that similar sizes share a table
            if table := get_table(self, rounded_count):
                return _make_distribution_method(table)(subkey, shape, device)
        if device is not None:
            is_too_small = count < self._table_threshold < math.inf
            raise UnsupportedOnDeviceError(
                f"SciPy's own sampler draws {count} points of this {_NAME}",
                f"draw at least {self._table_threshold:.0f}" if is_too_small else "",
            )
        if self._is_immutable:
            draws = _draw_from_subkey_generator(self._draw_rvs, subkey, count)
        else:
            draws = self._draw_rvs(make_subkey_generator(subkey), count)
        return draws.reshape(shape + draws.shape[1:])


@functools.lru_cache(maxsize=8)
def _get_cached_table(method: _FallbackMethod, count: int) -> DistributionBase | None:
    return build_table(method.distribution, count)


def _select_scipy_method(scipy_object: object, is_immutable: bool) -> Method:
    distribution = ensure_frozen(scipy_object, _NAME)
    spec = identify_any_family(distribution)
    is_univariate = hasattr(distribution, "support")
    batch_shape: tuple[int, ...] = ()
    if spec and spec.family in ("multivariate_t", "mixture"):
        return _make_distribution_method(convert_scipy_distribution(distribution, _NAME))
    if spec and spec.family not in ELLIPTICAL_FAMILIES:
        spec = validate_parameters(spec, _NAME)
        batch_shape = get_parameter_shape(spec)
        if builtin := find_builtin_sampler(spec):
            if not batch_shape:
                return _make_method(builtin.draw)
            return _make_method(lambda rng, shape: builtin.draw(rng, shape + batch_shape))
    elif is_univariate:
        batch_shape = get_batch_shape(distribution, _NAME)
    if batch_shape or not is_univariate:
        return _FallbackMethod(distribution, batch_shape, math.inf, is_immutable)
    threshold = get_table_threshold(distribution, spec)
    data_method = _find_data_method(distribution)
    return data_method or _FallbackMethod(distribution, (), threshold, is_immutable)


def _draw_product(
    methods: list[Method], subkey: Subkey, shape: tuple[int, ...], device: Device | None
) -> np.ndarray:
    """Call each method with its own subkey, and concatenate the draws along the last axis."""
    subkeys = _draw_from_subkey_generator(
        lambda rng, size: rng.bit_generator.random_raw(size), subkey, (len(methods), 2)
    )
    pairs = zip(methods, subkeys, strict=True)
    parts = [method((key, nonce), shape, device) for method, (key, nonce) in pairs]
    columns = [part.reshape(*shape, math.prod(part.shape[len(shape) :])) for part in parts]
    return (device.xp if device else np).concatenate(columns, axis=-1)


def _select_method(distribution: object) -> Method:
    """Validate the user's `distribution`, and return its sampling method, cached if possible."""
    if isinstance(distribution, Distribution):
        return _make_distribution_method(distribution._implementation)
    cache_entry = get_cache_entry(distribution)
    if cache_entry and "method" in cache_entry:
        return cache_entry["method"]
    validate_distribution(distribution, _NAME)
    if isinstance(distribution, list | tuple):
        return functools.partial(_draw_product, [_select_method(part) for part in distribution])
    if cache_entry is None:
        return _select_scipy_method(distribution, is_immutable=False)
    return cache_entry.setdefault("method", _select_scipy_method(distribution, is_immutable=True))


def sample(
    distribution: DistributionLike,
    size: Size = None,
    *,
    device: str | None = None,
    rng: Seed = None,
) -> Any:
    """Draw from any distribution, by the fastest accurate method for it.

    That is a built-in sampler if the family has one. Otherwise a large draw uses an inversion table
    with a u-error of 1e-10 and a small draw uses SciPy's sampler, so the values depend on `size`.

    Parameters
    ----------
    distribution : distribution or list of distributions
        A continuous, discrete or multivariate SciPy distribution, frozen or of the new interface,
        or the result of a ``from_*`` function. A list gives independent coordinates.
    size : int or tuple of int, optional
        The number of points, or the shape of the array of points.
    device : str, optional
        "cuda" or "cuda:1" draws the same values into a CuPy array on that GPU.
    rng : seed or generator, optional

    Returns
    -------
    ndarray or scalar
        The shape is `size`, followed by the shape of one point or of array parameters. A
        univariate distribution gives a scalar if `size` is None. Counts are int64.

    Examples
    --------
    >>> import fastmc
    >>> from scipy import stats
    >>> print(f"{fastmc.sample(stats.skewnorm(4), 10**6, rng=1).mean():.2f}")
    0.77
    >>> fastmc.sample(stats.poisson([1, 10, 100]), 5, rng=1).shape
    (5, 3)
    """
    method = _select_method(distribution)
    shape = get_sample_shape(size)
    cuda_device = resolve_device(device)
    with derive_subkey(rng) as subkey:
        if cuda_device is None:
            draws = method(subkey, shape or (), None)
        else:
            with cuda_device.activate():
                draws = method(subkey, shape or (), cuda_device)
    return draws.item() if size is None and draws.ndim == 0 else draws
