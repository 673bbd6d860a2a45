"""Valid arguments for each sampling method of NumPy's `Generator`."""

import numpy as np

from tests.variates.cases import CASES

ELEMENTWISE_PARAMETERS = {
    case.method: case.parameters
    for case in reversed(CASES)
    if hasattr(np.random.RandomState, case.method)
} | {"zipf": (2.0,)}  # near 1, NumPy's legacy method never returns
METHOD_ARGUMENTS = {
    **{name: (*parameters, 5) for name, parameters in ELEMENTWISE_PARAMETERS.items()},
    "integers": (3, 1000, 5),
    "bytes": (7,),
    "choice": (4, 3, False, [0.1, 0.2, 0.3, 0.4]),
    "dirichlet": ([1e-4, 2e-4, 1e-4], 5),
    "multinomial": (20, [0.2, 0.8], 5),
    "multivariate_hypergeometric": ([5, 6, 7], 4, 5),
    "multivariate_normal": ([0, 1], [[2, 1], [1, 3]], 5),
    "permutation": (9,),
    "permuted": (np.arange(12).reshape(3, 4),),
}
