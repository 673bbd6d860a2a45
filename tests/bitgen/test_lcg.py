"""The linear congruential generator, against exact integer arithmetic."""

import contextlib
import itertools
import warnings

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import fastmc
from fastmc import LCG, ReliabilityWarning
from fastmc._bitgen.affine_map import Affine


def generate_reference(a, c, m, seed, count):
    return list(itertools.accumulate(range(count), lambda x, _: (a * x + c) % m, initial=seed))[1:]


@contextlib.contextmanager
def ignore_period_warnings():
    with warnings.catch_warnings(action="ignore", category=ReliabilityWarning):
        yield


words = st.integers(0, 2**64 - 1)
moduli = st.integers(2, 2**64) | st.integers(1, 64).map(lambda k: 2**k) | st.integers(2**63, 2**64)


@given(words, words, moduli, words, st.integers(0, 200))
@example(2**64 - 2, 2**64 - 2, 2**64 - 1, 2**64 - 2, 100)
@example(1, 1, 2**64, 2**64 - 50, 100)
@example(13891176665706064842, 0, 2**64 - 59, 1, 5000)
def test_values_are_exact_for_any_parameters(a, c, m, seed, count):
    expected = generate_reference(a, c, m, seed, 2 * count + 8)
    lcg = LCG(a, c, m, seed)
    with ignore_period_warnings():
        assert lcg.raw(count).tolist() == expected[:count]
        assert lcg.random(count).tolist() == [min(x / m, 1 - 2**-53) for x in expected[count:-8]]
        assert lcg.random() == min(expected[-8] / m, 1 - 2**-53)
        assert lcg.advance(6).raw() == expected[-1]


@pytest.mark.parametrize("m", [2**64, 2**48, 2**61 - 1])
def test_threads_jump_to_the_same_values(m, on_threads):
    expected = generate_reference(25214903917, 11, m, 5, 200_003)
    for values in on_threads(lambda: LCG(25214903917, 11, m, 5).raw(200_003)):
        assert values.tolist() == expected


def test_minimal_standard_check_value():
    assert LCG(48271, 0, 2**31 - 1, seed=1).raw(10_000)[-1] == 399268537  # Park and Miller


def test_periods_agree_with_brute_force():
    for m in (2, 8, 9, 12, 16, 30, 41):
        for a, c, seed in itertools.product(range(m), range(m), (0, 1)):
            assert Affine(a, c, m).count_distinct_values(seed) == len(
                set(generate_reference(a, c, m, seed, m))
            )
            has_full_period = len(set(generate_reference(a, c, m, 0, 2 * m)[m:])) == m
            assert LCG(a, c, m).has_full_period == has_full_period


def test_large_periods():
    assert LCG().has_full_period
    assert Affine(48271, 0, 2**31 - 1).count_distinct_values(1) == 2**31 - 2
    assert Affine(65539, 0, 2**31).count_distinct_values(1) == 2**29
    semiprime = 4294967291 * 4294967279
    assert Affine(semiprime - 1, 0, semiprime).count_distinct_values(5) == 2


@pytest.mark.parametrize(("lcg", "period"), [(LCG(9, 3, 1024, 0), 1024), (LCG(5, 0, 64, 1), 16)])
def test_drawing_past_the_period_warns(lcg, period):
    lcg.random(period - 1)
    lcg.raw()
    with pytest.warns(ReliabilityWarning, match=f"repeat after {period}") as caught:
        lcg.random()
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    "parameters", [{"m": 1}, {"m": 2**64 + 1}, {"a": -1}, {"c": 0.5}, {"m": 1e19}]
)
def test_invalid_parameters_are_rejected(parameters):
    with pytest.raises(ValueError, match=f"^{next(iter(parameters))} must"):
        LCG(**parameters)


def test_invalid_size_leaves_the_state_unchanged():
    lcg = LCG(seed=3)
    with pytest.raises(ValueError, match="size"):
        lcg.random(-1)
    assert lcg.state == 3
    assert lcg.random(1e2).shape == (100,)


def test_worked_examples():
    def draw_uniforms(n, seed):
        with ignore_period_warnings():
            return LCG(9, 3, 1024, seed=seed).random(n)

    for n, mean in [(10, 0.9035390412404333), (1000, 0.8557742330163529)]:
        assert abs(np.exp(-(draw_uniforms(n, 0) ** 2) / 2).mean() - mean) < 1e-13
    for n, mean in [(500, -0.067597124077273), (5000, 0.005011583413871283)]:
        assert (
            abs(
                fastmc.box_muller(draw_uniforms(n, 0) + 1e-12, draw_uniforms(n, 1))[0].mean() - mean
            )
            < 1e-13
        )
