"""Integrals in physical units, or with poles, written as they would be in research code."""

import math

import numpy as np
from scipy import special, stats

from tests.support.poles import Pole as Integral

INF, PI = math.inf, math.pi
H, K, C = 6.62607015e-34, 1.380649e-23, 299792458.0
ELECTRON_MASS, PROTON_MASS, BOHR_RADIUS, EV = 9.1093837e-31, 1.6726219e-27, 5.29177e-11, 1.602e-19
SOLAR_MASS = 1.989e33  # grams
THERMAL_FREQUENCY = K * 6000 / H
ZETA_3 = special.zeta(3)


def _integrate_photon_tail(x):
    """Return the integral of ``t**2 / expm1(t)`` from `x` on."""
    return sum(math.exp(-k * x) * (x * x / k + 2 * x / k**2 + 2 / k**3) for k in range(1, 40))


def _compute_debye_term(x):
    return x**4 * math.exp(x) / (math.exp(x) - 1) ** 2


def _compute_correlated_normal(x):
    u, v = x[0] / 1e-25, x[1] / 1e30
    return np.exp(-(u * u - 1.8 * u * v + v * v) / (2 * 0.19))


SCALES = {
    "Planck in hertz": Integral(
        lambda v: v**2 / (np.exp(H * v / (K * 6000)) - 1),
        (0, INF),
        2 * ZETA_3 * THERMAL_FREQUENCY**3,
    ),
    "Planck above a threshold": Integral(
        lambda v: v**2 / np.expm1(H * v / (K * 6000)),
        (484e12, INF),
        _integrate_photon_tail(484e12 / THERMAL_FREQUENCY) * THERMAL_FREQUENCY**3,
    ),
    "Planck in meters": Integral(
        lambda w: 2 * H * C**2 / w**5 / (math.exp(H * C / (w * K * 300)) - 1),
        (0, INF),
        2 * PI**4 * (K * 300) ** 4 / (15 * H**3 * C**2),
    ),
    "Maxwell in momentum": Integral(
        lambda p: 4 * PI * p * p * math.exp(-p * p / (2 * ELECTRON_MASS * K * 300)),
        (0, INF),
        (2 * PI * ELECTRON_MASS * K * 300) ** 1.5,
    ),
    "Fermi function in joules": Integral(
        lambda e: 1 / (math.exp((e - 5 * EV) / (K * 300)) + 1), (0, INF), 5 * EV
    ),
    "Schechter function in grams": Integral(
        lambda m: (m / 2e44) ** -0.8 * np.exp(-m / 2e44), (0, INF), 2e44 * math.gamma(0.2)
    ),
    "Salpeter mass": Integral(
        lambda m: m * (m / SOLAR_MASS) ** -2.35,
        (0.1 * SOLAR_MASS, INF),
        SOLAR_MASS**2 * 0.1**-0.35 / 0.35,
    ),
    "Lorentzian line": Integral(
        lambda v: 1e7 / PI / ((v - 4.57e14) ** 2 + 1e14), (0, INF), 1 - 1e7 / PI / 4.57e14
    ),
    "normal at 1e-40": Integral(lambda x: stats.norm.pdf(x, -3e-40, 1e-41), (-INF, INF), 1),
    "normal at 1e45": Integral(lambda x: stats.norm.pdf(x, 1e45, 1e43), (-INF, INF), 1),
    "two scales": Integral(lambda x: np.exp(-x) + np.exp(-x / 1e30) / 1e30, (0, INF), 2),
    "huge finite limit": Integral(lambda x: x * x * np.exp(-x), (0, 1e30), 2),
    "Debye heat capacity": Integral(_compute_debye_term, (0, INF), 4 * PI**4 / 15),
    "overflow in expm1": Integral(lambda x: x**3 / math.expm1(x), (0, INF), PI**4 / 15),
    "infinity times 0": Integral(
        lambda x: np.exp(x) * stats.norm.pdf(x), (-INF, INF), math.exp(0.5)
    ),
    "overflow in cosh": Integral(lambda x: 1 / math.cosh(x), (-INF, INF), PI),
    "overflow in a power": Integral(
        lambda x: x**50 * np.exp(-x), (0, INF), float(math.factorial(50))
    ),
    "diffraction pattern": Integral(lambda x: (np.sin(x / 1e-9) / x) ** 2, (-INF, INF), PI * 1e9),
    "hydrogen, d = 3": Integral(
        lambda x: np.exp(-2 * np.sqrt(x @ x) / BOHR_RADIUS), ([-INF] * 3, INF), PI * BOHR_RADIUS**3
    ),
    "phase space, d = 6": Integral(
        lambda z: np.exp(-(z[:3] @ z[:3]) / 1e-12 - (z[3:] @ z[3:]) / (2 * PROTON_MASS * K * 1e-6)),
        ([-INF] * 6, INF),
        (PI * 1e-12 * 2 * PI * PROTON_MASS * K * 1e-6) ** 1.5,
    ),
    "correlated, d = 2": Integral(
        _compute_correlated_normal, ([-INF] * 2, INF), 2 * PI * 1e5 * math.sqrt(0.19)
    ),
    "Planck over temperature, d = 2": Integral(
        lambda x: x[0] ** 3 / (math.exp(H * x[0] / (K * x[1])) - 1),
        ([0, 3], [INF, 6000]),
        PI**4 / 15 * (K / H) ** 4 * (6000**5 - 3**5) / 5,
    ),
    "Plummer sphere, d = 3": Integral(
        lambda x: (1 + x @ x / 3e19**2) ** -2.5, ([-INF] * 3, INF), 4 * PI / 3 * 3e19**3
    ),
}

SINGULARITIES = {
    "x**-0.999": Integral(lambda x: x**-0.999, (0, 1), 1000),
    "strong pole at 1": Integral(lambda x: (1 - x) ** -0.9, (0, 1), 10),
    "beta function": Integral(
        lambda x: x**-0.8 * (1 - x) ** -0.95, (0, 1), special.beta(0.2, 0.05)
    ),
    "pole at 1000": Integral(lambda x: (x - 1000) ** -0.8 * x, (1000, 1001), 5000 + 1 / 1.2),
    "pole times log": Integral(lambda x: x**-0.9 * math.log(x), (0, 1), -100),
    "pole times log at 1": Integral(lambda x: (1 - x) ** -0.7 * math.log(1 - x), (0, 1), -1 / 0.09),
    "weak pole beside a constant": Integral(lambda x: 1 + 1e-6 * x**-0.99, (0, 1), 1.0001),
    "nearby pole": Integral(lambda x: 1 / (x + 1e-9), (0, 1), math.log1p(1e9)),
    "nearby pole at 1": Integral(
        lambda x: (1 + 2**-40 - x) ** -0.9, (0, 1), 10 * ((1 + 2**-40) ** 0.1 - 2**-4)
    ),
    "nearby double pole": Integral(lambda x: x**-2, (1e-12, 1), 1e12 - 1),
    "Rutherford": Integral(
        lambda t: math.sin(t) / math.sin(t / 2) ** 4, (1e-6, PI), 2 / math.sin(5e-7) ** 2 - 2
    ),
    "pendulum": Integral(
        lambda t: 1 / math.sqrt(math.cos(t) - math.cos(0.1)),
        (0, 0.1),
        math.sqrt(2) * special.ellipk(math.sin(0.05) ** 2),
    ),
    "tangent": Integral(lambda x: math.tan(x) ** 0.8, (0, PI / 2), PI / 2 / math.cos(0.4 * PI)),
    "Bose gas": Integral(
        lambda x: x**0.5 / (math.exp(x) - 1), (0, INF), math.gamma(1.5) * special.zeta(1.5)
    ),
    "cancellation to 0": Integral(
        lambda x: (1 - math.cos(x)) * math.exp(-x) / x**2.5,
        (0, INF),
        math.gamma(-1.5) * (1 - ((1 - 1j) ** 1.5).real),
    ),
    "cancellation to noise": Integral(
        lambda x: (math.exp(-x) - 1 + x) / x**2.5, (0, INF), math.gamma(-1.5)
    ),
    "pole at 0 inside": Integral(lambda x: abs(x) ** -0.9, (-1, 2), 10 + 10 * 2**0.1),
    "tail x**-1.01": Integral(lambda x: x**-1.01, (1, INF), 100),
    "logarithmic tail": Integral(lambda x: 1 / (x * math.log(x) ** 2), (2, INF), 1 / math.log(2)),
    "faces, d = 4": Integral(lambda x: x.prod() ** -0.9, ([0] * 4, 1), 1e4),
    "face at 1, d = 3": Integral(
        lambda x: (1 - x[0]) ** -0.9 * np.cos(x[1] + x[2]),
        ([0] * 3, 1),
        10 * (2 * math.cos(1) - math.cos(2) - 1),
    ),
    "varying exponent, d = 2": Integral(lambda x: x[0] ** (x[1] - 1), ([0, 0.1], 1), math.log(10)),
    "strong corner, d = 2": Integral(
        lambda x: (x[0] + x[1]) ** -1.9, ([0, 0], 1), (2 - 2**0.1) / 0.09
    ),
    "corner at 1, d = 2": Integral(lambda x: 1 / (1 - x[0] * x[1]), ([0, 0], 1), PI**2 / 6),
    "Watson, d = 3": Integral(
        lambda k: 1 / (3 - np.cos(k).sum()), ([-PI] * 3, PI), 0.505462019717326 * (2 * PI) ** 3
    ),
    "Yukawa, d = 3": Integral(
        lambda x: np.exp(-np.sqrt(x @ x) / 1.4e-15) / (x @ x), ([-INF] * 3, INF), 4 * PI * 1.4e-15
    ),
}
