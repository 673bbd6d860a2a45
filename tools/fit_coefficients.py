"""Write the coefficient files of fastmc/_math: near-minimax fits at Chebyshev nodes."""

import functools
from pathlib import Path

import mpmath as mp

OUTPUT_DIRECTORY = Path(__file__).parents[1] / "fastmc" / "_math"
PRECISION_DIGITS = 100  # the normal equations of the rational fits are ill-conditioned
BESSEL_DIGITS = 30  # mpmath evaluates Bessel functions of the second kind slowly
NODES_PER_COEFFICIENT = 3
REWEIGHTING_ITERATIONS = 4
HEADER = '"""Coefficients of {}, constant term first.\n\nWritten by tools/fit_coefficients.py.\n"""'


def fit_polynomial(function, interval, term_count):
    """Return the `term_count` coefficients of a Chebyshev fit, constant term first."""
    return mp.chebyfit(function, interval, term_count, asc=True)


def fit_rational(function, interval, numerator_terms, denominator_terms):
    """Return a numerator and a denominator with the given term counts and least relative error.

    The problem is linearized by weighting with the previous denominator (Sanathanan and Koerner).
    The nodes are Chebyshev nodes in ``log(1 + x)``, since these functions vary fastest near zero.
    """
    node_count = NODES_PER_COEFFICIENT * (numerator_terms + denominator_terms)
    low, high = (mp.log1p(end) for end in interval)
    fractions = (
        (1 + mp.cospi(mp.mpf(2 * i + 1) / (2 * node_count))) / 2 for i in range(node_count)
    )
    nodes = [mp.expm1(low + (high - low) * fraction) for fraction in fractions]
    values = [function(x) for x in nodes]
    rows = [
        [x**j / y for j in range(numerator_terms)] + [-(x**j) for j in range(1, denominator_terms)]
        for x, y in zip(nodes, values, strict=True)
    ]
    denominator = [1]
    for _ in range(REWEIGHTING_ITERATIONS):
        weights = [1 / mp.polyval(denominator, x, asc=True) for x in nodes]
        weighted = ([entry * w for entry in row] for row, w in zip(rows, weights, strict=True))
        columns = list(zip(*weighted, strict=True))
        normal = mp.matrix([[mp.fdot(a, b) for a in columns] for b in columns])
        solution = list(mp.lu_solve(normal, [mp.fdot(a, weights) for a in columns]))
        denominator = [1, *solution[numerator_terms:]]
    return solution[:numerator_terms], denominator


def substitute_square(function):
    """Turn an even function of x into a function of x squared."""
    return lambda z: function(mp.sqrt(z))


def odd_remainder(function, *leading):
    """Return P such that ``function(x) = x (leading[0] + leading[1] z + ... + z^n P(z))``."""
    return substitute_square(
        lambda x: (function(x) / x - mp.polyval(leading, x * x, asc=True)) / x ** (2 * len(leading))
    )


def fit_elementary_functions():
    ln2, third = mp.log(2), mp.mpf(1) / 3
    atanh_range, eighth_turn = (0, 0.02944), (0, 0.61686)
    yield "EXP", fit_polynomial(lambda r: (mp.expm1(r) - r) / r**2, (-0.3466, 0.3466), 10)
    yield "EXP2", fit_polynomial(lambda r: (2**r - 1 - r * ln2) / r**2, (-0.5, 0.5), 10)
    yield "LOG", fit_polynomial(odd_remainder(lambda s: 2 * mp.atanh(s), 2), atanh_range, 7)
    log2 = odd_remainder(lambda s: 2 * mp.atanh(s) / ln2, 2 / ln2)
    yield "LOG2", fit_polynomial(log2, atanh_range, 7)
    yield "ATANH", fit_polynomial(odd_remainder(mp.atanh, 1, third), atanh_range, 8)
    yield "CBRT", fit_polynomial(lambda f: mp.cbrt(1 + f), (-0.293, 0.415), 7)
    yield (
        "SIN_TURN",
        fit_polynomial(substitute_square(lambda t: mp.sinpi(2 * t) / t), (0, 1 / 64), 7),
    )
    yield (
        "COS_TURN",
        fit_polynomial(substitute_square(lambda t: (mp.cospi(2 * t) - 1) / t**2), (0, 1 / 64), 7),
    )
    yield "SIN", fit_polynomial(odd_remainder(mp.sin, 1), eighth_turn, 6)
    yield "COS", fit_polynomial(odd_remainder(lambda r: r * mp.cos(r), 1, -0.5), eighth_turn, 6)
    yield "ARCSIN", fit_polynomial(odd_remainder(mp.asin, 1), (0, 0.25), 13)
    yield "ARCTAN", fit_polynomial(odd_remainder(mp.atan, 1), (0, 1), 20)


def erfcinv_of_log(log_tail):
    return mp.findroot(lambda x: mp.log(mp.erfc(x)) - log_tail, mp.sqrt(-log_tail))


def erfinv_ratio(w):
    """Return ``erfinv(y) / y``, where ``w = -log(1 - y^2)``."""
    y = mp.sqrt(-mp.expm1(-w))
    return erfcinv_of_log(-w - mp.log1p(y)) / y


def fit_error_functions():
    yield "ERF", fit_polynomial(substitute_square(lambda x: mp.erf(x) / x - 1), (0, 1), 13)
    yield "ERFCX", fit_rational(lambda x: mp.exp(x * x) * mp.erfc(x), (0, 28.5), 10, 11)
    at_zero = mp.sqrt(mp.pi) / 2
    yield "ERFINV", fit_rational(lambda w: (erfinv_ratio(w) - at_zero) / w, (0, 9), 10, 11)
    yield (
        "ERFINV_TAIL",
        fit_rational(lambda t: erfcinv_of_log(-((t + 3) ** 2)) - t - 3, (0, 24.3), 10, 11),
    )


def stirling_error(x):
    return mp.loggamma(x + 1) - (x + 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2


def temme_series(term_count):
    """Return the Taylor series of ``eta / mu``, where ``eta^2 / 2 = mu - log(1 + mu)``."""
    mu = [0, mp.mpf(1)]  # from mu mu' = eta (1 + mu)
    for n in range(2, term_count + 1):
        mu.append(mu[n - 1] / (n + 1) - mp.fsum(mu[j] * mu[n + 1 - j] for j in range(2, n)) / 2)
    series = [mp.mpf(1)]
    for n in range(1, term_count):
        series.append(-mp.fsum(mu[j + 1] * series[n - j] for j in range(1, n + 1)))
    return series


def fit_gamma_functions():
    def digamma_remainder(u):
        return (-mp.log(u) - u / 2 - mp.digamma(1 / u)) / u**2

    root = mp.findroot(mp.digamma, 1.5)
    yield "LGAMMA", fit_rational(lambda t: mp.loggamma(1 + t) / (t * (t - 1)), (0, 7), 10, 10)
    yield (
        "STIRLING",
        fit_polynomial(substitute_square(lambda u: stirling_error(1 / u) / u), (0, 1 / 64), 7),
    )
    yield "STIRLING_SMALL", fit_rational(stirling_error, (0.25, 8), 11, 11)
    yield "DIGAMMA", fit_rational(lambda x: x * mp.digamma(x) / (x - root), (0, 8), 9, 10)
    yield "DIGAMMA_LARGE", fit_polynomial(substitute_square(digamma_remainder), (0, 1 / 64), 7)
    yield "TEMME", temme_series(30)


def fit_bessel_functions():
    for order in (0, 1):

        def series(x, order=order):
            return x * mp.besseli(order, x) / (x / 2) ** order

        def scaled(u, order=order):
            return mp.besseli(order, 1 / u) * mp.exp(-1 / u) / mp.sqrt(u)

        yield f"I{order}", fit_polynomial(odd_remainder(series, 1), (0, 100), 17)
        yield f"I{order}_LARGE", fit_polynomial(scaled, (0, 1 / 10), 19)


@functools.cache
@mp.workdps(BESSEL_DIGITS)
def hankel_amplitudes(order, x):
    """Return P and Q such that ``J = sqrt(2 / (pi x)) (P cos(phase) - Q sin(phase))``."""
    phase = x - (2 * order + 1) * mp.pi / 4
    amplitude = mp.hankel1(order, x) * mp.sqrt(mp.pi * x / 2) * mp.expj(-phase)
    return amplitude.real, amplitude.imag


def fit_oscillating_bessel_functions():
    for order in (0, 1):

        def series(t, order=order):
            z = t + 25
            return (mp.hyp0f1(order + 1, -z / 4) - 1) / z

        def cosine_amplitude(u, order=order):
            return hankel_amplitudes(order, 1 / u)[0]

        def sine_amplitude(u, order=order):
            return hankel_amplitudes(order, 1 / u)[1] / u

        yield f"J{order}", fit_polynomial(series, (-25, 0), 13)
        for name, amplitude in (("P", cosine_amplitude), ("Q", sine_amplitude)):
            yield f"J{order}_{name}", fit_rational(substitute_square(amplitude), (0, 0.04), 8, 8)


def fit_decaying_bessel_functions():
    def k0_remainder(x):
        return mp.besselk(0, x) + mp.log(x) * mp.besseli(0, x)

    def k1_remainder(x):
        return (mp.besselk(1, x) - mp.log(x) * mp.besseli(1, x) - 1 / x) / x

    for order, remainder in enumerate((k0_remainder, k1_remainder)):

        @mp.workdps(BESSEL_DIGITS)
        def scaled(u, order=order):
            return mp.besselk(order, 1 / u) * mp.exp(1 / u) / mp.sqrt(u)

        yield f"K{order}", fit_polynomial(functools.cache(substitute_square(remainder)), (0, 1), 9)
        yield f"K{order}_LARGE", fit_rational(scaled, (0, 1), 9, 9)


FILES = {
    "coefficients.py": ("the elementary functions", [fit_elementary_functions]),
    "special/coefficients.py": (
        "the special functions",
        [
            fit_error_functions,
            fit_gamma_functions,
            fit_bessel_functions,
            fit_oscillating_bessel_functions,
            fit_decaying_bessel_functions,
        ],
    ),
}


def format_tuple(numbers, indent=""):
    """Format numbers, or a pair of lists of numbers, as a tuple literal."""
    inner = indent + "    "
    items = (
        format_tuple(n, inner) if isinstance(n, list) else repr(float(n)).replace("e+", "e")
        for n in numbers
    )
    return "(\n" + "".join(f"{inner}{item},\n" for item in items) + indent + ")"


def render_file(filename):
    """Return the source text of one coefficient file."""
    subject, groups = FILES[filename]
    with mp.workdps(PRECISION_DIGITS):
        fits = [
            f"{name} = {format_tuple(numbers)}" for group in groups for name, numbers in group()
        ]
    return "\n\n".join([HEADER.format(subject), *fits]) + "\n"


if __name__ == "__main__":
    for filename in FILES:
        (OUTPUT_DIRECTORY / filename).write_text(render_file(filename))
