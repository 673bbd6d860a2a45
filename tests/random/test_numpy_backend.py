"""A `Generator` on a NumPy bit generator reproduces NumPy's values."""

import inspect

import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_equal
from scipy import stats

from fastmc import random
from tests.random.calls import ELEMENTWISE_PARAMETERS, METHOD_ARGUMENTS
from tests.support import fit

FASTMC_ONLY_METHODS = {
    "truncated_normal": (lambda rng, n: rng.truncated_normal(0, 1, 1, 3, n), stats.truncnorm(1, 3)),
    "log_gamma": (lambda rng, n: rng.log_gamma(0.3, n), stats.loggamma(0.3)),
    "categorical": (lambda rng, n: rng.categorical([1, 3], n), stats.bernoulli(0.75)),
    "box_muller": (lambda rng, n: rng.standard_normal(n, method="box_muller"), stats.norm()),
}


class Subclass(random.Generator):
    pass


def make_generators(bit_generator_type=np.random.PCG64, generator_type=random.Generator):
    return generator_type(bit_generator_type(1)), np.random.Generator(bit_generator_type(1))


def test_every_method_is_compared():
    methods = {name for name in dir(np.random.Generator) if not name.startswith("_")}
    assert methods - set(METHOD_ARGUMENTS) == {"bit_generator", "shuffle", "spawn"}


@pytest.mark.parametrize("generator_type", [random.Generator, Subclass])
@pytest.mark.parametrize("bit_generator_type", ["PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64"])
def test_every_method_matches_numpy(bit_generator_type, generator_type):
    fastmc_rng, numpy_rng = make_generators(getattr(np.random, bit_generator_type), generator_type)
    for name, arguments in METHOD_ARGUMENTS.items():
        assert_array_equal(
            getattr(fastmc_rng, name)(*arguments), getattr(numpy_rng, name)(*arguments), name
        )
    for name, parameters in ELEMENTWISE_PARAMETERS.items():
        assert repr(getattr(fastmc_rng, name)(*parameters)) == repr(
            getattr(numpy_rng, name)(*parameters)
        )
    first, second = list(range(9)), list(range(9))
    fastmc_rng.shuffle(first)
    numpy_rng.shuffle(second)
    assert first == second
    assert_array_equal(
        fastmc_rng.standard_exponential(3, method="inv"),
        numpy_rng.standard_exponential(3, method="inv"),
    )
    assert_array_equal(
        fastmc_rng.standard_gamma(2, 3, np.float32), numpy_rng.standard_gamma(2, 3, "f4")
    )
    assert_equal(fastmc_rng.bit_generator.state, numpy_rng.bit_generator.state)


def test_numpys_inexact_poisson_is_reproduced():
    fastmc_rng, numpy_rng = make_generators()
    assert_array_equal(fastmc_rng.poisson(1e16, 100), numpy_rng.poisson(1e16, 100))


def test_the_bit_generator_is_shared():
    bit_generator = np.random.MT19937(1)
    for source in (
        bit_generator,
        np.random.Generator(bit_generator),
        np.random.RandomState(bit_generator),
    ):
        rng = random.default_rng(source)
        assert type(rng) is random.Generator
        assert rng.bit_generator is bit_generator


def test_delegated_methods_have_the_same_signatures():
    rng = make_generators()[0]
    for name in vars(rng):
        delegated, method = (
            inspect.signature(getattr(x, name)) for x in (rng, random.default_rng())
        )
        assert [(p.name, p.kind, p.default) for p in delegated.parameters.values()] == [
            (p.name, p.kind, p.default) for p in method.parameters.values()
        ]


@pytest.mark.parametrize("name", [*ELEMENTWISE_PARAMETERS, "integers"])
def test_out_receives_numpys_values(name):
    (fastmc_rng, numpy_rng), parameters = make_generators(), METHOD_ARGUMENTS[name][:-1]
    expected = getattr(numpy_rng, name)(*parameters, size=(2, 3))
    for invalid_out in (np.empty((2, 3), np.complex64), np.empty((2, 6), expected.dtype)[:, ::2]):
        with pytest.raises((TypeError, ValueError)):
            getattr(fastmc_rng, name)(*parameters, out=invalid_out)
    out = np.empty_like(expected)
    assert getattr(fastmc_rng, name)(*parameters, out=out) is out
    assert_array_equal(out, expected)


def test_float32_rounds_numpys_values_and_excludes_the_upper_bound():
    fastmc_rng, numpy_rng = make_generators()
    assert fastmc_rng.normal(1, 2, dtype="f4") == float(np.float32(numpy_rng.normal(1, 2)))
    expected = numpy_rng.beta([1, 2], 3).astype("f4")
    assert_array_equal(fastmc_rng.beta([1, 2], 3, dtype="f4"), expected, strict=True)
    assert fastmc_rng.uniform(1, 1 + 2**-22, 100, dtype="f4").max() == 1 + 2**-23


@pytest.mark.parametrize("name", FASTMC_ONLY_METHODS)
def test_fastmc_only_methods_are_correct_and_reproducible(name):
    (draw, distribution), rng = FASTMC_ONLY_METHODS[name], make_generators(np.random.MT19937)[0]
    with pytest.raises(ValueError, match="negative"):
        draw(rng, -1)
    values = draw(rng, 10**5)
    fit.assert_follows(values, distribution)
    assert_array_equal(values, draw(make_generators(np.random.MT19937, Subclass)[0], 10**5))
    assert (values != draw(rng, 10**5)).any()
