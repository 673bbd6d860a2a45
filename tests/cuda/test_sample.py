"""`sample` on a device draws the CPU's values."""

import math

import numpy as np
import pytest
from scipy import stats

import fastmc
from fastmc._tiles import device_runner
from tests.cuda.comparison import assert_same_array

_DISTRIBUTIONS = {
    "builtin": lambda: stats.gamma(2.5, 1, 3),
    "array parameters": lambda: stats.norm([1, 2], [3, 4]),
    "counts": lambda: stats.poisson(3, loc=2),
    "table": lambda: fastmc.from_pdf(lambda x: math.exp(-(x**4))),
    "histogram": lambda: stats.rv_histogram(([1, 3, 2], [0, 1, 2, 4]), density=False)(loc=1),
    "weights": lambda: fastmc.from_weights([1, 2, 3], [5, 7, 9]),
    "quantile": lambda: fastmc.from_ppf(lambda u: -math.log1p(-u)),
    "elliptical": lambda: stats.multivariate_t([0, 1, 2], df=4),
    "list": lambda: [stats.norm(), stats.poisson(3)],
}


@pytest.mark.parametrize("name", _DISTRIBUTIONS)
def test_sample_gives_the_bits_of_the_cpu(device, name, monkeypatch):
    monkeypatch.setattr(device_runner, "MAX_BATCH_WORDS", 20_000)
    distribution = _DISTRIBUTIONS[name]()
    for size in 0, 70, (3, 9001):
        draws = [fastmc.sample(distribution, size, rng=3, device=d) for d in ("cuda", "cpu")]
        assert_same_array(device, *draws)


def test_scalar_is_on_the_host(device):
    assert fastmc.sample(stats.norm(2), rng=1, device="cuda") == fastmc.sample(stats.norm(2), rng=1)


def test_scipy_sampler_is_refused_and_its_table_is_not(device):
    distribution = stats.norminvgauss(2, 1)
    with pytest.raises(NotImplementedError, match=r"draw at least \d+") as raised:
        fastmc.sample(distribution, 10, device="cuda")
    size = int(raised.value.args[1].split()[-1])
    draws = [fastmc.sample(distribution, size, rng=3, device=d) for d in ("cuda", "cpu")]
    assert_same_array(device, *draws)


def test_generator_on_a_device_seeds_host_calls(device):
    distribution = fastmc.from_weights([1, 2, 3])
    rngs = [fastmc.random.default_rng(1, device=name) for name in ("cuda", "cpu")]
    np.testing.assert_array_equal(*(distribution.sample(50, rng=rng) for rng in rngs))
