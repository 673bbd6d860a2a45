"""Integrands and densities in the style of research code, as inputs for the compiler.

They imitate that code's habits, and are not a style to follow. Each batch was written without
regard to what compiled at the time.
"""

from asv_benchmarks.corpus import batch_1, batch_2, batch_3, batch_4, batch_5
from asv_benchmarks.corpus.registry import FUNCTIONS

BATCHES = (batch_1, batch_2, batch_3, batch_4, batch_5)

__all__ = ["BATCHES", "FUNCTIONS"]
