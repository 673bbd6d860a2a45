"""For each function: its test regions, its exact value, and its equivalent in NumPy or SciPy."""

import dataclasses
import itertools
from collections.abc import Callable

import mpmath as mp
import numpy as np
from scipy import special

LARGEST = np.finfo(float).max


class ArgumentSampler:
    """Draws seeded test arguments, `count` at a time."""

    def __init__(self, count):
        self.count = count
        self.rng = np.random.default_rng(0)

    def uniform(self, low, high):
        return self.rng.uniform(low, high, self.count)

    def log_uniform(self, low=-323.0, high=308.25):
        return 10.0 ** self.uniform(low, high)

    def randomize_signs(self, magnitudes):
        return magnitudes * self.rng.choice([-1.0, 1.0], self.count)

    def signed_log_uniform(self, low=-323.0, high=308.25):
        return self.randomize_signs(self.log_uniform(low, high))

    def perturb(self, center):
        return center * (1 + self.signed_log_uniform(-16, -0.5))

    def integers(self, low, high):
        return np.floor(self.uniform(low, high))


@dataclasses.dataclass
class Case:
    reference: Callable  # from NumPy or SciPy
    exact: Callable  # in mpmath
    regions: Callable
    # Maps (result, *arguments) to the value whose ulp is the unit of error. Sums may cancel.
    unit: Callable = lambda result, *arguments: result

    @property
    def arity(self):
        return len(self.make_arguments(5))

    def make_arguments(self, count):
        regions = [np.atleast_2d(region) for region in self.regions(ArgumentSampler(count))]
        return np.concatenate(regions, axis=1)


def add_guard_digits(function):
    """Add enough precision for a formula whose terms cancel at very large or small arguments."""

    def precise(*arguments):
        with mp.extraprec(2 * max(abs(mp.mag(x)) for x in arguments if x)):
            return function(*arguments)

    return precise


def erfcx(x):
    return mp.exp(x * x) * mp.erfc(x) if x < 1e10 else 1 / (x * mp.sqrt(mp.pi))


def log_ndtr(x):
    if x > 0:
        return mp.log1p(-mp.ncdf(-x))
    return mp.log(erfcx(-x / mp.sqrt(2)) / 2) - x * x / 2


def ndtri(p):
    if p > 0.5:
        return -ndtri(1 - p)
    x = mp.mpf(special.ndtri(float(p)))
    return x - (mp.ncdf(x) - p) / mp.npdf(x)  # Newton's step doubles the digits


def lgamma(x):
    return mp.loggamma(x).real


def stirling_error(x):
    if x > 1e10:
        return 1 / (12 * x)
    with mp.extraprec(80):
        return mp.loggamma(x + 1) - (x + 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2


def stirling_error_float64(x):
    result = special.gammaln(x + 1) - (x + 0.5) * np.log(x) + x - np.log(2 * np.pi) / 2
    return np.where(x > 100, (1 - 1 / (30 * x * x)) / x / 12, result)


@add_guard_digits
def betaln(a, b):
    return lgamma(a) + lgamma(b) - lgamma(a + b)


def upper_gamma(a, x):
    """Return the regularized upper tail; for large `a` mpmath's series does not converge."""
    if a < 1e3:
        return mp.gammainc(a, x, regularized=True)
    return gamma_tail(a, x) if x > a else 1 - gamma_tail(a, x)


def lower_gamma(a, x):
    if a < 1e3:
        return mp.gammainc(a, 0, x, regularized=True)
    return 1 - gamma_tail(a, x) if x > a else gamma_tail(a, x)


def gamma_tail(a, x):
    """Integrate the gamma density from `x` away from `a`."""
    step = (1 if x > a else -1) * x / (abs(x - a) + mp.sqrt(a))

    def relative_density(t):
        return mp.exp((a - 1) * mp.log1p(t * step / x) - t * step)

    with mp.workprec(70 + mp.mag(a) // 2):
        area = mp.quad(relative_density, [0, 8, min(60, x / abs(step))], method="gauss-legendre")
    return abs(step) * area * mp.exp((a - 1) * mp.log(x) - x - mp.loggamma(a))


def get_lgamma_error_unit(result, x):
    return max(abs(result), 1) if x < 0 else result


def get_exponential_error_unit(result, *arguments):
    return result * max(1, abs(mp.log(abs(result)))) if result else result


def draw_exp_arguments(p, low, high):
    return [
        p.uniform(low, high),
        p.uniform(-2, 2),
        p.signed_log_uniform(),
        p.signed_log_uniform(-18, 1),
    ]


def draw_log_arguments(p):
    return [p.log_uniform(), p.log_uniform(-323, -307), p.uniform(0, 4), p.perturb(1)]


def draw_log1p_arguments(p):
    return [p.log_uniform(), -p.log_uniform(-323, 0), p.uniform(-1, 2), p.log_uniform(-16, 0) - 1]


def draw_angles(p):
    multiples = np.pi / 2 * np.floor(p.log_uniform(0, 12))
    worst_cases = [6381956970095103 * 2.0**797, 45.553093477052, 2.0**32, LARGEST]
    return [
        p.uniform(-7, 7),
        p.signed_log_uniform(),
        p.signed_log_uniform(0, 12),
        multiples,
        worst_cases,
    ]


def draw_unit_arguments(p):
    return [
        p.uniform(-1, 1),
        p.signed_log_uniform(-323, 0),
        p.randomize_signs(1 - p.log_uniform(-16, 0)),
    ]


def draw_probabilities(p):
    return [p.uniform(0, 1), p.log_uniform(-323, 0), 1 - p.log_uniform(-16, 0), p.perturb(0.5)]


def draw_reals(p, bound, max_exponent=308.25):
    return [p.uniform(-bound, bound), p.uniform(-3, 3), p.signed_log_uniform(-323, max_exponent)]


def draw_overflow_arguments(p):
    return [*draw_reals(p, 20, 20), p.uniform(-715, 715), p.uniform(709, 714), p.perturb(10)]


def draw_pairs(p):
    magnitude = p.log_uniform(-320, 307)
    similar = (magnitude * p.uniform(-2, 2), magnitude * p.uniform(-2, 2))
    return [
        (p.signed_log_uniform(), p.signed_log_uniform()),
        (p.uniform(-3, 3), p.uniform(-3, 3)),
        similar,
    ]


def draw_power_arguments(p):
    bases = [
        p.log_uniform(),
        p.uniform(0.5, 2),
        1 + p.signed_log_uniform(-15, -0.5),
        p.uniform(1.35, 1.45),
    ]
    return [
        *((x, p.uniform(-746, 711) / np.log(x)) for x in bases),
        (p.uniform(0, 4), p.uniform(-40, 40)),
        (p.uniform(1.35, 1.45), p.uniform(-33, 33)),
        (p.log_uniform(), p.uniform(-2, 2)),
        (p.uniform(-9, 0), p.integers(-40, 40)),
    ]


def draw_gamma_arguments(p):
    positive = [p.uniform(0, 10), p.uniform(0, 173), p.log_uniform(), p.perturb(1), p.perturb(2)]
    negative = [p.uniform(-20, 0), p.uniform(-190, 0), -p.log_uniform(-323, 12)]
    poles = p.integers(-30, 0) + p.signed_log_uniform(-14, -1)
    return [*positive, p.perturb(1.4616321449683622), *(x[x % 1 != 0] for x in negative), poles]


def draw_beta_arguments(p):
    return [
        (p.uniform(0, 10), p.uniform(0, 10)),
        (p.log_uniform(-3, 4), p.log_uniform(-3, 4)),
        (p.log_uniform(), p.log_uniform()),
        (p.uniform(0, 10), p.log_uniform()),
        (p.uniform(-10, 10), p.uniform(-10, 10)),
        (p.uniform(-10, 0), p.log_uniform(0, 20)),
    ]


def draw_gammainc_arguments(p):
    moderate, large = p.log_uniform(0, 3), p.log_uniform(3, 18)[: p.count // 5]
    return [
        (p.uniform(0, 3), p.uniform(0, 3)),
        (p.uniform(0, 30), p.uniform(0, 60)),
        (p.log_uniform(-20, 2), p.log_uniform(-30, 2.8)),
        (moderate, moderate * p.log_uniform(-1, 0.6)),
        (large, large + np.sqrt(large) * p.randomize_signs(p.log_uniform(-2, 1.4))[: large.size]),
    ]


def make_j_case(order):
    return Case(
        (special.j0, special.j1)[order],
        lambda x: mp.besselj(order, x),
        lambda r: [r.uniform(-12, 12), r.signed_log_uniform(-300, 300), r.perturb(5)],
        lambda y, x: y if abs(x) < 1 else 1 / mp.sqrt(abs(x)),
    )


def make_k_case(order):
    return Case(
        (special.k0e, special.k1e)[order],
        lambda x: mp.besselk(order, x) * mp.exp(x),
        lambda r: [r.uniform(0, 3), r.log_uniform(-300, 300), r.perturb(1)],
    )


CASES = {
    "exp": Case(np.exp, mp.exp, lambda p: draw_exp_arguments(p, -746, 710)),
    "exp2": Case(
        np.exp2, lambda x: mp.exp(x * mp.ln2), lambda p: draw_exp_arguments(p, -1076, 1025)
    ),
    "expm1": Case(np.expm1, mp.expm1, lambda p: draw_exp_arguments(p, -50, 710)),
    "log": Case(np.log, mp.log, draw_log_arguments),
    "log2": Case(np.log2, lambda x: mp.log(x, 2), draw_log_arguments),
    "log10": Case(np.log10, mp.log10, draw_log_arguments),
    "log1p": Case(np.log1p, mp.log1p, draw_log1p_arguments),
    "log1pmx": Case(
        lambda x: np.select([x == np.inf, abs(x) < 1e-10], [-x, 0 - x * x / 2], np.log1p(x) - x),
        add_guard_digits(lambda x: mp.log1p(x) - x),
        draw_log1p_arguments,
    ),
    "power": Case(np.power, mp.power, draw_power_arguments),
    "cbrt": Case(np.cbrt, lambda x: mp.sign(x) * mp.cbrt(abs(x)), lambda p: draw_reals(p, 30)),
    "hypot": Case(np.hypot, mp.hypot, draw_pairs),
    "fmod": Case(np.fmod, lambda x, y: mp.sign(x) * (abs(x) % abs(y)), draw_pairs),
    "sin": Case(np.sin, mp.sin, draw_angles),
    "cos": Case(np.cos, mp.cos, draw_angles),
    "tan": Case(np.tan, mp.tan, draw_angles),
    "arcsin": Case(np.arcsin, mp.asin, draw_unit_arguments),
    "arccos": Case(np.arccos, mp.acos, draw_unit_arguments),
    "arctan": Case(np.arctan, mp.atan, lambda p: draw_reals(p, 30)),
    "arctan2": Case(np.arctan2, mp.atan2, draw_pairs),
    "sinh": Case(np.sinh, mp.sinh, draw_overflow_arguments),
    "cosh": Case(np.cosh, mp.cosh, draw_overflow_arguments),
    "tanh": Case(np.tanh, mp.tanh, lambda p: [*draw_reals(p, 25), p.signed_log_uniform(-9, 0)]),
    "arcsinh": Case(
        np.arcsinh, mp.asinh, lambda p: [*draw_reals(p, 30), p.signed_log_uniform(-9, 10)]
    ),
    "arccosh": Case(np.arccosh, mp.acosh, lambda p: [1 + p.log_uniform(-16, 10), p.log_uniform(0)]),
    "arctanh": Case(np.arctanh, mp.atanh, draw_unit_arguments),
    "expit": Case(special.expit, lambda x: 1 / (1 + mp.exp(-x)), lambda p: draw_reals(p, 750)),
    "log_expit": Case(
        special.log_expit, lambda x: -mp.log1p(mp.exp(-x)), lambda p: draw_reals(p, 750)
    ),
    "logit": Case(special.logit, lambda p: mp.log(p / (1 - p)), draw_probabilities),
    "logaddexp": Case(
        np.logaddexp,
        lambda x, y: max(x, y) + mp.log1p(mp.exp(-abs(x - y))),
        lambda p: [*draw_pairs(p), (p.signed_log_uniform(-300, 0), p.uniform(-750, 0))],
        lambda result, x, y: max(abs(result), abs(max(x, y))),
    ),
    "xlogy": Case(
        special.xlogy,
        lambda x, y: x * mp.log(y),
        lambda p: [(p.uniform(-9, 9), y) for y in draw_log_arguments(p)],
    ),
    "xlog1py": Case(
        special.xlog1py,
        lambda x, y: x * mp.log1p(y),
        lambda p: [(p.uniform(-9, 9), y) for y in draw_log1p_arguments(p)],
    ),
    "erf": Case(special.erf, mp.erf, lambda p: draw_reals(p, 7)),
    "erfc": Case(special.erfc, mp.erfc, lambda p: draw_reals(p, 29, 9)),
    "erfcx": Case(special.erfcx, erfcx, lambda p: [*draw_reals(p, 40, 9), p.log_uniform(1)]),
    "erfinv": Case(special.erfinv, mp.erfinv, draw_unit_arguments),
    "ndtr": Case(special.ndtr, mp.ncdf, lambda p: draw_reals(p, 40, 9)),
    "log_ndtr": Case(
        special.log_ndtr, log_ndtr, lambda p: [*draw_reals(p, 45, 9), -p.log_uniform(1, 160)]
    ),
    "ndtri": Case(special.ndtri, ndtri, draw_probabilities),
    "gamma": Case(special.gamma, mp.gamma, draw_gamma_arguments),
    "lgamma": Case(special.gammaln, lgamma, draw_gamma_arguments, get_lgamma_error_unit),
    "digamma": Case(
        special.digamma,
        lambda x: mp.digamma(x) if x > 0 else mp.digamma(1 - x) - mp.pi * mp.cospi(x) / mp.sinpi(x),
        draw_gamma_arguments,
        lambda result, x: max(abs(result), mp.log(3 - x)) if x < 0 else result,
    ),
    "stirling_error": Case(
        stirling_error_float64,
        stirling_error,
        lambda p: [p.uniform(0, 1), p.uniform(0, 12), p.log_uniform(), p.log_uniform(-3, 8)],
    ),
    "betaln": Case(
        special.betaln, betaln, draw_beta_arguments, lambda result, a, b: max(abs(result), 4)
    ),
    "beta": Case(
        special.beta, add_guard_digits(mp.beta), draw_beta_arguments, get_exponential_error_unit
    ),
    "gammainc": Case(
        special.gammainc, lower_gamma, draw_gammainc_arguments, get_exponential_error_unit
    ),
    "gammaincc": Case(
        special.gammaincc, upper_gamma, draw_gammainc_arguments, get_exponential_error_unit
    ),
    "i0": Case(special.i0, lambda x: mp.besseli(0, x), draw_overflow_arguments),
    "i1": Case(special.i1, lambda x: mp.besseli(1, x), draw_overflow_arguments),
    "i0e": Case(special.i0e, lambda x: mp.besseli(0, x) * mp.exp(-abs(x)), draw_overflow_arguments),
    "i1e": Case(special.i1e, lambda x: mp.besseli(1, x) * mp.exp(-abs(x)), draw_overflow_arguments),
    "j0": make_j_case(0),
    "j1": make_j_case(1),
    "k0e": make_k_case(0),
    "k1e": make_k_case(1),
}


def compute_ulp_errors(case, arguments, results):
    """Return each result's distance from the exact value, in units in the last place."""

    def error(result, *point):
        point = [mp.mpf(x) for x in point]
        exact = case.exact(*point)
        if abs(exact) > LARGEST or not np.isfinite(result):
            return 0.0 if result == float(exact) else np.inf
        exponent = mp.frexp(case.unit(exact, *point) or 5e-324)[1]
        return float(mp.ldexp(abs(result - exact), 53 - max(exponent, -1021)))

    with mp.workprec(120):
        return np.array([error(*row) for row in zip(results.tolist(), *arguments, strict=True)])


def make_special_arguments(arity):
    """Return every combination of zeros, infinities, NaN, extremes and round numbers."""
    magnitudes = [
        0,
        5e-324,
        1e-310,
        2.0**-1022,
        1e-20,
        0.5,
        1,
        2,
        2.5,
        3,
        1e3,
        2.0**53,
        1e300,
        LARGEST,
    ]
    values = [*magnitudes, np.inf, *np.negative(magnitudes), -np.inf, np.nan]
    return np.array(list(itertools.product(values, repeat=arity))).T
