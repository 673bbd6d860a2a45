"""Registers fastmc's generators, distributions and functions with Numba. It compiles nothing."""

from fastmc._numba_ext import (  # noqa: F401
    boxing,
    constructors,
    distribution,
    legacy,
    methods,
    resample,
)
from fastmc._numba_ext.prange import exception_check, race_check  # noqa: F401
