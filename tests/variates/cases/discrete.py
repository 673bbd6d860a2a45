"""Cases for the discrete samplers."""

import numpy as np
from scipy import stats

from tests.support import discrete_distributions
from tests.support.case import Case

# Adjacent entries are on the two sides of a switch between algorithms.
REGIMES = {
    "poisson": [(0.01,), (4.0,), (27.99,), (28.0,), (1234.5,), (1e16,)],
    "binomial": [
        *[(1, 0.5), (10, 0.8), (55, 0.5), (56, 0.5), (279, 0.9), (281, 0.9)],
        *[(10**5, 0.3), (10**17, 3e-17), (2**62, 0.3)],
    ],
    "hypergeometric": [
        *[(6, 4, 5), (15, 40, 20), (16, 40, 20), (20, 20, 20), (70, 30, 80), (30, 70, 80)],
        *[(55, 57, 56), (56, 56, 56), (900, 300, 700), (10**9 - 1, 10**8, 10**6)],
    ],
    "geometric": [(0.9,), (0.01,), (2.0**-32,), (1e-17,)],
    "negative_binomial": [(0.3, 0.125), (0.3, 0.124), (27.9, 0.5), (28.0, 0.5), (2.5, 1e-15)],
    "logseries": [(0.3,), (0.95,), (0.951,), (1 - 2.0**-53,)],
    "zipf": [(1 + 1e-12,), (1.1,), (2.0,), (6.0,)],
}

CASES = [
    *(
        Case(method, parameters, getattr(discrete_distributions, method)(*parameters))
        for method, regimes in REGIMES.items()
        for parameters in regimes
    ),
    *(
        Case("integers", (low, low + count), stats.randint(low, low + count))
        for low, count in [(-3, 10), (5, 2**32 - 1), (5, 2**32), (0, 2**56), (0, 3 * 2**61)]
    ),
    Case("integers", (-100, 100), stats.randint(-100, 101), {"dtype": np.int8, "endpoint": True}),
]
