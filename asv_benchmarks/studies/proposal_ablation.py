"""Shows what the triangular map and the coverage search give to a target with no gradient.

Each row has the largest error of `metropolis` in the first, second and fourth moments, in units of
the standard error that its ESS implies. Above 5, the error bars are wrong.
"""

import contextlib
import math
import warnings
from unittest import mock

import numpy as np

import fastmc
from fastmc._adaptation import mixture_em
from fastmc._adaptation.coverage_search import CoverageSearchResult
from fastmc._inference.mcmc import warmup
from tests.support.non_gaussian_targets import TARGETS

SEED_COUNT = 3
POWERS, MEANS, SDS = np.array([1, 2, 4]), np.array([0, 1, 3]), np.sqrt([1, 2, 96])
VARIANTS = {
    "both": contextlib.nullcontext,
    "no map": lambda: mock.patch.object(mixture_em, "fit_triangular_map", return_value=None),
    "no search": lambda: mock.patch.object(
        warmup, "search_uncovered_regions", lambda fit, *_: CoverageSearchResult(fit)
    ),
}


def measure_error(target, seed):
    chains = fastmc.metropolis(
        target.log_density, np.ones((4, target.dimension)), 20_000, log=True, rng=seed
    )
    z = np.array(target.to_normals(chains.samples.reshape(-1, target.dimension).T))
    errors = ((z[..., None] ** POWERS).mean(axis=1) - MEANS) / SDS
    return abs(errors).max() * math.sqrt(chains.ess.min()), chains.ess.min()


if __name__ == "__main__":
    warnings.simplefilter("ignore", fastmc.ReliabilityWarning)
    for name in "hybrid Rosenbrock", "rotated ridge":
        for variant, patch in VARIANTS.items():
            with patch():
                errors, sizes = zip(
                    *(measure_error(TARGETS[name], i) for i in range(SEED_COUNT)), strict=True
                )
            print(
                f"{name}, {variant}: error {max(errors):.1f}, median ESS {np.median(sizes):.0f}",
                flush=True,
            )
