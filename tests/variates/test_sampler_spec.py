"""Properties that every elementwise sampler has, in every parameter regime."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastmc.random import default_rng
from tests.support import fit
from tests.support.fixed_words import generator_of_words
from tests.variates.cases import CASES

for_each_case = pytest.mark.parametrize("case", CASES, ids=str)
METHODS = sorted({case.method for case in CASES if case.parameters})


@for_each_case
def test_distribution(case):
    fit.assert_follows(case.draw(default_rng(1), 10**6), case.distribution)


@pytest.mark.long
@for_each_case
def test_distribution_in_the_far_tails(case):
    rng = default_rng(2)
    edges = fit.cell_edges(case.draw(rng, 10**7), case.distribution)
    cumulative_counts = sum(
        np.searchsorted(np.sort(case.draw(rng, 10**7)), edges, side="right") for _ in range(100)
    )
    fit.assert_counts(
        np.diff([0, *cumulative_counts, 10**9]), np.diff([0, *case.distribution.cdf(edges), 1])
    )


@for_each_case
def test_values_are_independent_of_batch_sizes_and_thread_count(case, on_threads):
    sizes = [None, 3, 0, 1, 8, None, 63, 1000, 9001, None, 70001, 17, *[None] * 300]
    batched_rng = default_rng(3)
    batched_values = np.hstack([case.draw(batched_rng, size) for size in sizes])

    def draw_in_one_call():
        rng = default_rng(3)
        return case.draw(rng, batched_values.size), rng.bit_generator.state

    for values, state in on_threads(draw_in_one_call):
        assert_array_equal(values, batched_values)
        assert state == batched_rng.bit_generator.state


@pytest.mark.parametrize("method", METHODS)
def test_array_parameters_give_the_scalar_draws_with_regimes_mixed(method):
    cases = [case for case in CASES if case.method == method and not case.keywords]
    case_indices = np.random.default_rng(0).integers(len(cases), size=3001)
    columns = [
        np.array(column)[case_indices]
        for column in zip(*(c.parameters for c in cases), strict=True)
    ]
    mixed = cases[0].draw(default_rng(4), parameters=columns)
    for i, case in enumerate(cases):
        assert_array_equal(
            mixed[case_indices == i],
            case.draw(default_rng(4), case_indices.size)[case_indices == i],
        )


@for_each_case
def test_extreme_words_stay_finite_and_in_the_support(case):
    low, high = (
        case.distribution.support() if hasattr(case.distribution, "support") else (-np.inf, np.inf)
    )
    for words in itertools.product([0, 2**64 - 1], repeat=3):
        values = case.draw(generator_of_words(*words), 8)
        assert np.isfinite(values).all()
        assert ((low <= values) & (values <= high)).all()
