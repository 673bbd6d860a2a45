import functools
import itertools
import math
from dataclasses import dataclass

import numpy as np
import scipy.special as sp
from scipy import constants as c
from scipy import integrate, interpolate, linalg, stats

from asv_benchmarks.corpus.registry import case

rng = np.random.default_rng(5)

# Astrophysics


@case(0.02, 50.0)
def chabrier_system(m):
    m = np.asarray(m, dtype=np.float64)
    low = 0.086 / m * np.exp(-((np.log10(m) - np.log10(0.22)) ** 2) / (2 * 0.57**2))
    result = np.empty_like(m)
    result[m <= 1] = low[m <= 1]
    result[m > 1] = 0.043 * m[m > 1] ** -2.3
    return result if result.ndim else result[()]


@case(0.001, 5.0)
def eisenstein_hu_power(k, *, omega_m=0.143, omega_b=0.022, **options):
    s = 44.5 * np.log(9.83 / omega_m) / np.sqrt(1 + 10 * omega_b**0.75)
    q = k / (omega_m * (0.8 + 0.2 / (1 + (0.43 * k * s) ** 4)))
    L = np.log(2 * np.e + 1.8 * q)
    return k ** options.get("n_s", 0.965) * (L / (L + (14.2 + 731 / (1 + 62.5 * q)) * q * q)) ** 2


Z_GRID = np.linspace(0, 3, 150)
N_OF_Z = Z_GRID**2 * np.exp(-((Z_GRID / 0.7) ** 1.5))
CHI = interpolate.InterpolatedUnivariateSpline(Z_GRID, 4400 * np.log1p(Z_GRID))


@case(0.05, 2.5)
def lensing_efficiency(z):
    behind = z < Z_GRID
    kernel = N_OF_Z[behind] * (1 - CHI(z) / CHI(Z_GRID[behind]))
    return (1 + z) * CHI(z) * integrate.trapezoid(kernel, Z_GRID[behind])


@dataclass(frozen=True)
class Orbit:
    a: float
    e: float
    inclination: float = 0.0

    def __post_init__(self):
        if not 0 <= self.e < 1:
            raise ValueError("the orbit is not bound")
        object.__setattr__(self, "p", self.a * (1 - self.e**2))

    def position(self, f):
        r = self.p / (1 + self.e * np.cos(f))
        return r * np.array([np.cos(f), np.sin(f) * np.cos(self.inclination)])


@case([0, 0, 0], [0.9, 1.5, 6])
def direct_imaging_completeness(v):
    separation = np.linalg.norm(Orbit(5.0, e=v[0], inclination=v[1]).position(v[2]))
    return (2.0 < separation < 8.0) * stats.beta.pdf(v[0], 0.867, 3.03)


@case([1, 0], [50, 3])
def synchrotron_kernel(v):
    gamma, pitch = v
    x = 100 / (gamma**2 * max(np.sin(pitch), 1e-3))
    t = x * np.geomspace(1, 50, 40)
    return gamma**-2.5 * x * np.trapezoid(sp.kv(5 / 3, t), t)


@case([0.5] * 10, [2] * 10)
def layered_atmosphere(density):
    intensity = 1.0
    for tau, source in zip(0.1 * density[::-1], np.linspace(1, 0.3, density.size), strict=True):
        intensity = intensity * np.exp(-tau) + source * -np.expm1(-tau)
    return intensity - 2 * sp.expn(3, 0.1 * density.sum())


# Particle physics


class Vec4(tuple):
    def __new__(cls, *components):
        return super().__new__(cls, components)

    def dot(self, other):
        return self[0] * other[0] - sum(a * b for a, b in zip(self[1:], other[1:], strict=True))


@case([0.55, 0.55], [0.99, 0.99])
def three_jet_matrix_element(x):
    cosine = 1 - 2 * (x[0] + x[1] - 1) / (x[0] * x[1])
    p1, p2 = Vec4(x[0], 0, 0, x[0]), Vec4(x[1], x[1] * math.sqrt(1 - cosine**2), 0, x[1] * cosine)
    return p1.dot(p2) * (x @ x) / np.prod(1 - x)


@case([0.01, 1], [0.9, 50])
def mellin_inversion(v):
    x, t = v
    direction = np.exp(0.75j * np.pi)
    N = 2 + t * direction
    moment = np.exp(sp.loggamma(N - 0.5) - sp.loggamma(N + 3.5))
    return np.imag(direction * x ** (-N) * moment) / np.pi


@case([0.3, -1, 0], [1.2, 1, 6])
def helicity_amplitudes(v):
    m, cos_theta, phi = v
    d = {1: (1 + cos_theta) / 2, 0: np.sqrt((1 - cos_theta**2) / 2), -1: (1 - cos_theta) / 2}
    amplitudes = np.zeros(3, dtype=complex)
    for i, helicity in enumerate(d):
        amplitudes[i] = d[helicity] * np.exp(1j * helicity * phi) / (0.6 - m**2 - 0.11j)
    density = np.outer(amplitudes, amplitudes.conj())
    return density.sum().real


@case([400, 50], [700, 200])
def multilayer_reflectance(v):
    wavelength, thickness = v
    M = np.eye(2, dtype=complex)
    for n in [2.3, 1.38 + 0.01j] * 6:
        delta = 2 * np.pi * n * thickness / wavelength
        M = M @ [[np.cos(delta), 1j * np.sin(delta) / n], [1j * n * np.sin(delta), np.cos(delta)]]
    B, C = M @ [1, 1.5]
    return abs((B - C) / (B + C)) ** 2


@case([0.1, 0], [5, 3])
def klein_nishina(v):
    energy, theta = v
    r0 = c.value("classical electron radius") * 1e15
    ratio = 1 / (1 + energy / (c.m_e * c.c**2 / c.e / c.mega) * (1 - math.cos(theta)))
    return r0**2 / 2 * ratio**2 * (ratio + 1 / ratio - math.sin(theta) ** 2)


SPINS = np.array(list(itertools.product([-1, 1], repeat=6)))


@case([0.1, -1], [1, 1])
def ising_ring_susceptibility(v):
    beta, h = v
    magnetization = SPINS.sum(axis=1)
    weights = np.exp(beta * ((SPINS * np.roll(SPINS, 1, axis=1)).sum(1) + h * magnetization))
    mean = np.average(magnetization, weights=weights)
    return beta * np.average((magnetization - mean) ** 2, weights=weights)


# Finance


@case([0.1, 90], [0.4, 110])
def fourier_cosine_call(v, n=64, a=-2.0, b=2.0):
    sigma, strike = v
    u = np.arange(n) * np.pi / (b - a)
    cf = np.exp(1j * u * (np.log(100 / strike) - sigma**2 / 2 - a) - (sigma * u) ** 2 / 2)
    chi = (np.cos(u * (b - a)) * np.exp(b) - np.cos(u * a) + u * np.sin(u * a)) / (1 + u**2)
    terms = cf.real * (chi - np.concatenate(([b], np.sin(u[1:] * a) / u[1:])))
    terms[0] *= 0.5
    return strike * 2 / (b - a) * math.fsum(terms)


@case([-3] * 15, [3] * 15)
def rainbow_asian(z):
    L = np.linalg.cholesky(0.5 + 0.5 * np.eye(3))
    paths = np.cumprod(np.exp(0.1 * z.reshape(5, 3).dot(L.T)), axis=0)
    averages = stats.gmean(np.vstack((np.ones(3), paths)))
    return np.maximum(np.sort(averages)[-2:].mean() - 1, 0)


@case([0.01] * 6, [0.99] * 6)
def second_to_default(u):
    z = 0.6 * stats.norm.ppf(u[0]) + 0.8 * stats.norm.ppf(u[1:])
    times = stats.expon.ppf(stats.norm.cdf(z), scale=10)
    defaulted = np.sort(times[times < 5])
    return 0.0 if defaulted.size < 2 else 0.6 * np.exp(-0.03 * defaulted[1])


RETURNS = 0.01 * rng.standard_t(6, 250)


@case([0.02, 0.02, 0.6, 4], [0.1, 0.1, 0.8, 10])
def threshold_garch(theta):
    alpha, gamma, beta, nu = theta
    variances = [np.var(RETURNS)]
    for r in RETURNS[:-1]:
        variances += [1e-5 + (alpha + (gamma if r < 0 else 0)) * r * r + beta * variances[-1]]
    return np.sum(stats.t.logpdf(RETURNS, nu, scale=np.sqrt(variances)))


@case([0.01, 0.05], [0.06, 0.5])
def bootstrapped_swap(v):
    level, speed = v
    discounts = {}
    for year in range(1, 11):
        par = level + 0.01 * (1 - math.exp(-speed * year))
        discounts[year] = (1 - par * sum(discounts.values())) / (1 + par)
    return 1 - discounts[10] - 0.03 * sum(d for year, d in discounts.items() if year > 2)


@case([0.1, 0.1], [0.9, 0.9])
def layered_reinsurance(u):
    count = stats.poisson.ppf(u[0], 4)
    loss = count * stats.genpareto.ppf(u[1], c=0.3, scale=2)
    return sum(np.clip(loss - retention, 0, limit) for retention, limit in ((5, 5), (10, 20)))


# Reliability and epidemiology

NODES = np.array([[0.0, 0], [2, 0], [1, 1], [3, 1]])
BARS = [(0, 2), (1, 2), (1, 3), (2, 3)]


@case([0.8] * 4, [1.2] * 4)
def truss_deflection(areas):
    K = np.zeros((8, 8))
    for area, (i, j) in zip(areas, BARS, strict=True):
        d = NODES[j] - NODES[i]
        b = np.hstack([-d, d]) / np.linalg.norm(d)
        dofs = [2 * i, 2 * i + 1, 2 * j, 2 * j + 1]
        K[np.ix_(dofs, dofs)] += area / np.linalg.norm(d) * np.outer(b, b)
    u = np.zeros(8)
    u[4:] = linalg.solve(K[4:, 4:], [0, 0, 0, -1], assume_a="sym")
    return abs(u).max()


@case([-1] * 3, [1] * 3)
def polynomial_chaos_surrogate(xi):
    indices = [a for a in itertools.product(range(4), repeat=3) if sum(a) <= 3]
    basis = np.polynomial.hermite_e.hermevander(xi, 3)
    return sum(math.prod(basis[d, k] for d, k in enumerate(a)) / (1 + sum(a)) for a in indices)


@case([20] * 12, [200] * 12)
def fatigue_damage(stress):
    damage = 0.0
    for previous, current in itertools.pairwise(stress):
        amplitude = abs(current - previous) / 2
        if amplitude < 10:
            continue
        damage += 1e4 / (1e12 * amplitude ** (-3 if amplitude > 50 else -5))
        if damage >= 1:
            break
    return min(damage, 1)


@case(0.5, 20.0)
def inspection_interval_cost(T):
    def reliability(t):
        return np.exp(-((t / 10) ** 2.5))

    uptime, _ = integrate.fixed_quad(reliability, 0, T, n=20)
    return (reliability(T) + 10 * (1 - reliability(T))) / uptime


AGE_CONTACTS = np.array([[8.0, 3, 1], [3, 6, 2], [1, 2, 3]])


@case([0.1] * 3, [0.4] * 3)
def age_structured_attack_rate(susceptibility):
    z = np.full(3, 0.5)
    for _ in range(500):
        new = 1 - np.exp(-susceptibility * AGE_CONTACTS.dot(z))
        if np.allclose(new, z, rtol=0, atol=1e-13):
            break
        z = new
    return new @ [0.2, 0.6, 0.2]


@case([0.5, 0.05], [2, 0.3])
def repeated_dose_trough(v):
    ka, ke = v
    t = np.arange(0, 72, 2.0)
    level = sum(
        np.where(t >= t0, ka / (ka - ke) * (np.exp(-ke * (t - t0)) - np.exp(-ka * (t - t0))), 0)
        for t0 in range(0, 72, 12)
    )
    return level[t > 48].min() + np.gradient(level, t).max()


# Statistics

X = rng.normal(size=(40, 3))
Y = X @ [1, -1, 0.5] + rng.normal(size=40)
GAMES = rng.integers(0, 5, (30, 2))


@case([-1] * 4, [1] * 4)
def bradley_terry(free):
    ability = np.append(free, -free.sum())
    winners, losers = GAMES.T
    return -np.sum(np.logaddexp(0, ability[losers] - ability[winners]))


@case([-2] * 3, [2] * 3)
def ridge_evidence(log_precision):
    A = X.T @ X + np.diag(np.exp(log_precision))
    mean = linalg.cho_solve(linalg.cho_factor(A), X.T @ Y)
    sign, log_determinant = np.linalg.slogdet(A)
    if sign <= 0:
        return -np.inf
    return 0.5 * (log_precision.sum() - log_determinant - Y @ (Y - X @ mean))


@case(0.2, 2.0)
def bandwidth_cross_validation(h):
    kernel = stats.norm.pdf(np.subtract.outer(Y, Y), scale=h)
    kernel[np.eye(len(Y), dtype=bool)] = 0
    return np.log(kernel.mean(axis=1) + 1e-300).sum()


@case([-1, -1], [1, 1])
def box_cox_profile(theta):
    y = np.abs(Y) + 0.1
    transformed = np.log(y) if theta[0] == 0 else (y ** theta[0] - 1) / theta[0]
    residuals = transformed - theta[1] * X[:, 0]
    return -len(y) / 2 * np.log(residuals.var()) + (theta[0] - 1) * np.log(y).sum()


def log_prior(name, value):
    return {"scale": stats.invgamma(2, scale=2), "location": stats.t(3)}[name].logpdf(value)


def tobit_posterior(theta, data, limit):
    named = dict(location=theta[0], scale=theta[1])  # noqa: C408
    z = (np.maximum(data, limit) - named["location"]) / named["scale"]
    terms = np.where(data > limit, -(z**2) / 2 - np.log(named["scale"]), sp.log_ndtr(z))
    return terms.sum() + sum(itertools.starmap(log_prior, named.items()))


case([-1, 0.5], [1, 3], "tobit_posterior")(functools.partial(tobit_posterior, data=Y, limit=-1.0))


@case([-1] * 3, [1] * 3)
def rank_correlation(w):
    ranks = np.argsort(np.argsort(X @ w))
    return np.corrcoef(ranks, stats.rankdata(Y))[0, 1]
