"""A drop-in replacement for `numpy.random`."""

from numpy.random import MT19937, PCG64, PCG64DXSM, SFC64, BitGenerator, Philox, SeedSequence

from fastmc.random import bit_generator as bit_generator
from fastmc.random import mtrand as mtrand
from fastmc.random._bit_generator import PhiloxXoshiro
from fastmc.random._generator import Generator, default_rng
from fastmc.random._numpy_tests import test as test
from fastmc.random.mtrand import *  # noqa: F403

__all__ = [
    "MT19937",
    "PCG64",
    "PCG64DXSM",
    "SFC64",
    "BitGenerator",
    "Generator",
    "Philox",
    "PhiloxXoshiro",
    "SeedSequence",
    "default_rng",
]
__all__ += mtrand.__all__
