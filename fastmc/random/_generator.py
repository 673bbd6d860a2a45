"""The `Generator` class, and its factory functions."""

import operator
from typing import Self

import numpy as np

from fastmc._bitgen.seeding import derive_stream_id, is_small_integer_seed, task_stream_id_kernel
from fastmc._cuda.device import Device, resolve_device
from fastmc._runtime.pickling import restore_function
from fastmc._runtime.type_aliases import Seed
from fastmc.random._bit_generator import Entropy, PhiloxXoshiro
from fastmc.random._device_methods import DeviceMethods
from fastmc.random._methods.basic import BasicMethods
from fastmc.random._methods.choice import ChoiceMethods
from fastmc.random._methods.continuous import ContinuousMethods
from fastmc.random._methods.discrete import DiscreteMethods
from fastmc.random._methods.gamma_based import GammaBasedMethods
from fastmc.random._methods.integers import IntegerMethods
from fastmc.random._methods.multivariate import MultivariateMethods
from fastmc.random._methods.shuffle import ShuffleMethods
from fastmc.random._numpy_backend import NumPyBackend

# With a NumPy bit generator, these methods delegate to NumPy with unchanged arguments.
_DELEGATED_METHOD_NAMES = (
    "bytes",
    "choice",
    "dirichlet",
    "multinomial",
    "multivariate_hypergeometric",
    "multivariate_normal",
    "permutation",
    "permuted",
    "shuffle",
)
_get_delegated_methods = operator.attrgetter(*_DELEGATED_METHOD_NAMES)


class Generator(
    BasicMethods,
    ChoiceMethods,
    ContinuousMethods,
    DiscreteMethods,
    GammaBasedMethods,
    IntegerMethods,
    MultivariateMethods,
    ShuffleMethods,
):
    """A `numpy.random.Generator` that draws with fastmc's kernels.

    Parameters
    ----------
    bit_generator : BitGenerator
        A `PhiloxXoshiro` selects fastmc's algorithms. Any other reproduces NumPy's values exactly.

    Examples
    --------
    >>> from fastmc import random
    >>> random.Generator(random.PhiloxXoshiro(1)).random() == random.default_rng(1).random()
    True
    >>> import numpy as np
    >>> random.Generator(random.PCG64(1)).normal() == np.random.default_rng(1).normal()
    True
    """

    def __init__(self, bit_generator: np.random.BitGenerator) -> None:
        super().__init__(bit_generator)
        if isinstance(bit_generator, PhiloxXoshiro):
            self._stream = bit_generator._stream
            self._draw = bit_generator._draw
            return
        self._stream = None  # type: ignore[assignment]
        self._numpy = NumPyBackend(bit_generator)
        self._draw = self._numpy.make_draw_function()
        # Binding NumPy's methods to the instance saves a call, but would hide a subclass's methods.
        if type(self) is Generator:
            methods = _get_delegated_methods(self._numpy.generator)
            self.__dict__ = dict(zip(_DELEGATED_METHOD_NAMES, methods, strict=True))

    @classmethod
    def _restore_v1(cls, bit_generator: np.random.BitGenerator) -> Self:
        """Unpickle without calling a subclass's constructor. Stored pickles refer to this name."""
        generator = cls.__new__(cls)
        Generator.__init__(generator, bit_generator)
        return generator

    _on = _restore_v1  # its name in pickles of format version 1

    def __reduce__(self) -> tuple[object, ...]:
        if type(self) is Generator:
            return Generator, (self.bit_generator,)
        return self._restore_v1, (self.bit_generator,), (vars(self),)

    def __setstate__(self, state: tuple[dict[str, object]] | dict[str, object]) -> None:
        if isinstance(state, tuple):
            vars(self).update(*state)
        else:
            super().__setstate__(state)


class DeviceGenerator(DeviceMethods, Generator):
    """A `Generator` whose arrays are in the memory of a CUDA device. Its state is on the host."""

    def __init__(self, bit_generator: np.random.BitGenerator, device: Device) -> None:
        super().__init__(bit_generator)
        self._attach_device(device)

    def __repr__(self) -> str:
        return f"Generator({type(self.bit_generator).__name__}, device={self._device.name!r})"

    __str__ = __repr__

    def __reduce__(self) -> tuple[object, ...]:
        return _restore_device_generator_v1, (self.bit_generator, self._device.name)

    def spawn(self, n_children: int) -> list[np.random.Generator]:
        children = self.bit_generator.spawn(n_children)
        return [DeviceGenerator(child, self._device) for child in children]


@restore_function
def _restore_device_generator_v1(bit_generator: np.random.BitGenerator, device: str) -> Generator:
    return default_rng(bit_generator, device=device)


def to_bit_generator(seed: Seed) -> np.random.BitGenerator:
    """Return the bit generator that `seed` is or wraps, or else a new one seeded with it."""
    if isinstance(seed, np.random.Generator):
        return seed.bit_generator
    if isinstance(seed, np.random.BitGenerator):
        return seed
    if isinstance(seed, np.random.RandomState):
        return seed._bit_generator
    return PhiloxXoshiro(seed)


def default_rng(seed: Seed = None, *, device: str | None = None) -> Generator:
    """Create a `Generator` from a seed.

    Parameters
    ----------
    seed : None, int, array_like of int, SeedSequence, BitGenerator, Generator or RandomState
        None takes entropy from the operating system. A fastmc generator is returned unchanged.
        NumPy's generators and bit generators are shared, not copied, and reproduce NumPy's values.
    device : str, optional
        "cuda" or "cuda:1" gives a generator that draws the same values into CuPy arrays on that
        GPU. With a generator as `seed`, the two share one stream, and "cpu" moves it back.

    Returns
    -------
    Generator

    Examples
    --------
    >>> from fastmc import random
    >>> random.default_rng(42).normal() == random.default_rng(42).normal()
    True
    """
    if device is not None:
        if cuda_device := resolve_device(device):
            return DeviceGenerator(to_bit_generator(seed), cuda_device)
        if isinstance(seed, DeviceGenerator):
            return Generator(seed.bit_generator)
    return seed if isinstance(seed, Generator) else Generator(to_bit_generator(seed))


def stream(seed: Entropy | np.random.SeedSequence, index: int) -> Generator:
    """Create the generator of one task in a batch. Different tasks get independent streams.

    Parameters
    ----------
    seed : int, array_like of int or SeedSequence
        The seed that all tasks of the batch share.
    index : int
        The task's index, from 0 to ``2**64 - 1``.

    Returns
    -------
    Generator

    Examples
    --------
    >>> import fastmc
    >>> runs = [fastmc.stream(7, i).normal() for i in range(5)]
    >>> fastmc.stream(7, 3).normal() == runs[3]
    True
    """
    if seed is None:
        raise TypeError("seed is None, so the tasks would not be reproducible: pass an integer")
    if not 0 <= operator.index(index) < 2**64:
        raise ValueError(f"index must lie in [0, 2**64), got {index}")
    if isinstance(seed, np.random.SeedSequence) or (
        type(seed) is int and is_small_integer_seed(seed)
    ):
        batch_id = derive_stream_id(seed)
    else:
        batch_id = derive_stream_id(np.random.SeedSequence(seed))
    stream_id = task_stream_id_kernel.call(*batch_id, operator.index(index))
    return Generator(PhiloxXoshiro._from_position(*stream_id))
