"""The module-level functions of `fastmc.random`, which share one `RandomState`."""

import itertools
import os
import threading
from typing import Any

import numpy as np

from fastmc.random._bit_generator import Entropy, PhiloxXoshiro
from fastmc.random._global_seed import derive_global_stream_id, has_initial_entropy, is_numpy_seeded
from fastmc.random._legacy.random_state import RandomState
from fastmc.random._legacy.state import (
    LegacyDict,
    LegacyTuple,
    embed_in_mt19937_state,
    extract_fastmc_state,
    to_legacy_tuple,
)

__all__ = [
    "RandomState",
    "beta",
    "binomial",
    "bytes",
    "chisquare",
    "choice",
    "dirichlet",
    "exponential",
    "f",
    "gamma",
    "geometric",
    "get_bit_generator",
    "get_state",
    "gumbel",
    "hypergeometric",
    "laplace",
    "logistic",
    "lognormal",
    "logseries",
    "multinomial",
    "multivariate_normal",
    "negative_binomial",
    "noncentral_chisquare",
    "noncentral_f",
    "normal",
    "pareto",
    "permutation",
    "poisson",
    "power",
    "rand",
    "randint",
    "randn",
    "random",
    "random_integers",
    "random_sample",
    "ranf",
    "rayleigh",
    "sample",
    "seed",
    "set_bit_generator",
    "set_state",
    "shuffle",
    "standard_cauchy",
    "standard_exponential",
    "standard_gamma",
    "standard_normal",
    "standard_t",
    "triangular",
    "uniform",
    "vonmises",
    "wald",
    "weibull",
    "zipf",
]

_numpy_rand = np.random.mtrand._rand
_rand: RandomState = RandomState.__new__(RandomState)

beta = _rand.beta
binomial = _rand.binomial
bytes = _rand.bytes
chisquare = _rand.chisquare
choice = _rand.choice
dirichlet = _rand.dirichlet
exponential = _rand.exponential
f = _rand.f
gamma = _rand.gamma
geometric = _rand.geometric
gumbel = _rand.gumbel
hypergeometric = _rand.hypergeometric
laplace = _rand.laplace
logistic = _rand.logistic
lognormal = _rand.lognormal
logseries = _rand.logseries
multinomial = _rand.multinomial
multivariate_normal = _rand.multivariate_normal
negative_binomial = _rand.negative_binomial
noncentral_chisquare = _rand.noncentral_chisquare
noncentral_f = _rand.noncentral_f
normal = _rand.normal
pareto = _rand.pareto
permutation = _rand.permutation
poisson = _rand.poisson
power = _rand.power
rand = _rand.rand
randint = _rand.randint
randn = _rand.randn
random = _rand.random
random_integers = _rand.random_integers
random_sample = _rand.random_sample
rayleigh = _rand.rayleigh
shuffle = _rand.shuffle
standard_cauchy = _rand.standard_cauchy
standard_exponential = _rand.standard_exponential
standard_gamma = _rand.standard_gamma
standard_normal = _rand.standard_normal
standard_t = _rand.standard_t
triangular = _rand.triangular
uniform = _rand.uniform
vonmises = _rand.vonmises
wald = _rand.wald
weibull = _rand.weibull
zipf = _rand.zipf
ranf = sample = random_sample


class _LazyRandomState(RandomState):
    """The class of `_rand` until its first attribute access, which seeds it.

    Creating a bit generator loads kernels, which importing fastmc must not do.
    """

    __slots__ = ()
    lock = threading.Lock()
    follows_numpy = True  # until `seed` is called
    fork_path: tuple[int, ...] = ()  # the index of each fork by which NumPy's seed was inherited
    fork_indices = itertools.count()
    current_fork = threading.local()  # several threads may fork at once

    def __getattribute__(self, name: str) -> object:
        with _LazyRandomState.lock:
            if type(self) is _LazyRandomState:
                if _LazyRandomState.follows_numpy and is_numpy_seeded():
                    stream_id = derive_global_stream_id(_LazyRandomState.fork_path)
                    bit_generator = PhiloxXoshiro._from_position(*stream_id)
                else:
                    bit_generator = PhiloxXoshiro()
                RandomState._set_backend(self, bit_generator)
                self._is_unseeded = True
                self.__class__ = RandomState  # type: ignore[assignment]
        return getattr(self, name)


def _count_fork() -> None:
    _LazyRandomState.current_fork.index = next(_LazyRandomState.fork_indices)


def _reset_after_fork() -> None:
    """Make a forked child select a new stream, unless the program has seeded `_rand`.

    Children inherit the same NumPy state, so the fork's index is hashed into a derived stream.
    """
    _LazyRandomState.lock = threading.Lock()
    _LazyRandomState.fork_indices = itertools.count()
    if not has_initial_entropy():
        # The index is missing after a fork by C code that runs only the child's handlers.
        fork_index = getattr(_LazyRandomState.current_fork, "index", os.getpid())
        _LazyRandomState.fork_path += (fork_index,)
    if type(_rand) is RandomState and _rand._is_unseeded:
        _rand.__class__ = _LazyRandomState


_rand.__class__ = _LazyRandomState
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_count_fork, after_in_child=_reset_after_fork)


def seed(seed: Entropy | None = None) -> None:
    """Seed the module-level functions, and NumPy's too, which SciPy and pandas use.

    Parameters
    ----------
    seed : None, int or array_like of int, optional
        Integers lie in ``[0, 2**32)``. None takes entropy from the operating system.

    Examples
    --------
    >>> from fastmc import random
    >>> random.seed(1)
    >>> random.rand() == random.RandomState(1).rand()
    True
    """
    if type(_numpy_rand._bit_generator) is np.random.MT19937:
        _numpy_rand.seed(seed)  # what `numpy.random.seed` does, with less overhead
    else:
        np.random.seed(seed)
    if _LazyRandomState.follows_numpy:  # an assignment invalidates the class's attribute caches
        _LazyRandomState.follows_numpy = False
    if not _rand._pins_numpy_backend:
        _rand.seed(seed)


def get_state(legacy: bool = True) -> Any:
    """Return the state of the module-level functions, and of NumPy's, for `set_state`.

    Parameters
    ----------
    legacy : bool, optional
        Whether to return a tuple rather than a dict.

    Returns
    -------
    tuple or dict
        NumPy's global state, with fastmc's stream position in twelve extra words of the key.

    Examples
    --------
    >>> from fastmc import random
    >>> saved, first = random.get_state(), random.rand()
    >>> random.set_state(saved)
    >>> random.rand() == first
    True
    """
    if _rand._generator is None:
        return _rand.get_state(legacy)
    state = embed_in_mt19937_state(_rand._bit_generator.state, np.random.get_state(legacy=False))
    return to_legacy_tuple(state) if legacy else state


def set_state(state: LegacyDict | LegacyTuple) -> None:
    """Restore the state of the module-level functions, and of NumPy's.

    Parameters
    ----------
    state : tuple or dict
        From `get_state`. A state that NumPy saved reproduces NumPy's values, until `seed`.

    Examples
    --------
    >>> import numpy as np
    >>> from fastmc import random
    >>> random.set_state(np.random.RandomState(1).get_state())
    >>> random.rand() == np.random.RandomState(1).rand()
    True
    """
    if (fastmc_state := extract_fastmc_state(state)) is None:
        np.random.set_state(state)  # type: ignore[arg-type]
        _rand._set_backend(_numpy_rand, pin_numpy=_rand._pins_numpy_backend)
        return
    _rand._set_fastmc_state(fastmc_state)
    _set_numpy_state(_rand.get_state() if fastmc_state is state else state)


def _set_numpy_state(state: Any) -> None:
    """Set NumPy's global state, after switching its bit generator to MT19937 if necessary."""
    if not isinstance(np.random.mtrand.get_bit_generator(), np.random.MT19937):
        np.random.mtrand.set_bit_generator(np.random.MT19937(0))
    np.random.set_state(state)


def get_bit_generator() -> np.random.BitGenerator:
    """Return the bit generator of the module-level functions.

    Returns
    -------
    BitGenerator

    Examples
    --------
    >>> from fastmc import random
    >>> random.seed(1)
    >>> isinstance(random.get_bit_generator(), random.PhiloxXoshiro)
    True
    """
    return _rand._bit_generator


def set_bit_generator(bitgen: np.random.BitGenerator) -> None:
    """Replace the bit generator of the module-level functions, and of NumPy's.

    Parameters
    ----------
    bitgen : BitGenerator
        A NumPy bit generator reproduces NumPy's values, even after a later `seed`.

    Examples
    --------
    >>> import numpy as np
    >>> from fastmc import random
    >>> random.set_bit_generator(random.MT19937())
    >>> random.seed(1)
    >>> random.rand() == np.random.RandomState(1).rand()
    True
    >>> random.set_bit_generator(random.PhiloxXoshiro())
    """
    if isinstance(bitgen, PhiloxXoshiro):
        _rand._set_backend(bitgen)
        _set_numpy_state(_rand.get_state())
    else:
        np.random.mtrand.set_bit_generator(bitgen)
        _rand._set_backend(_numpy_rand)
