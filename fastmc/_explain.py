"""`explain`: says how a density, an integrand or a simulation's model is evaluated."""

import numpy as np
from numpy.typing import ArrayLike

from fastmc._compiler.api import Explanation, explain_function
from fastmc._runtime.type_aliases import PointFunction
from fastmc._simulation.api import explain_model


def explain(
    function: PointFunction,
    x: ArrayLike | np.random.Generator | None = None,
    *,
    args: object = (),
    vectorized: bool = False,
) -> Explanation:
    """Say how fastmc evaluates a density, an integrand or a simulation's model, and why.

    Parameters
    ----------
    function : callable
        Called as ``function(x, *args)``.
    x : float or array_like, optional
        One typical point: a number, or a vector in several dimensions. The function is also
        called at a few points close to it. For a model of `simulate`, omit it or pass a generator.
    args : tuple, optional
        Further arguments of the function.
    vectorized : bool, optional
        Whether the function takes a batch of points.

    Returns
    -------
    Explanation
        Its `path` is "compiled" (the fastest), "vectorized" or "pointwise". Its `reason`
        names the line that stopped a faster path.

    Examples
    --------
    >>> import math
    >>> import fastmc
    >>> fastmc.explain(lambda x: math.exp(-x * x) if x > 0 else 0.0, 1.0)
    compiled: every step compiles
    >>> from scipy.integrate import quad
    >>> fastmc.explain(lambda x: quad(math.exp, 0, x)[0], 1.0).path
    'pointwise'
    >>> fastmc.explain(lambda rng: rng.gamma(rng.poisson(3.0)))
    compiled: every step compiles
    """
    if x is None or isinstance(x, np.random.Generator):
        return explain_model(function, args)
    return explain_function(function, x, args, vectorized)
