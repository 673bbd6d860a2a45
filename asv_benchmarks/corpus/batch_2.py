import collections
import copy
import enum
import itertools
import math
import warnings
from dataclasses import dataclass, field
from types import SimpleNamespace

import numpy as np
import scipy.constants as const
from numpy.polynomial import legendre
from scipy import integrate, interpolate, linalg, signal, special, stats
from scipy.spatial.transform import Rotation

from asv_benchmarks.corpus.registry import case

rng = np.random.default_rng(2)

# Astrophysics

WAVELENGTHS = np.linspace(3e-7, 9e-7, 120)
FILTERS = {
    band: np.exp(-0.5 * ((WAVELENGTHS - center) / 4e-8) ** 2)
    for band, center in {"B": 4.4e-7, "V": 5.5e-7, "R": 6.6e-7}.items()
}


@case([3000, 0], [20000, 1])
def synthetic_color(p):
    T, extinction = p
    x = const.h * const.c / (WAVELENGTHS * const.k * T)
    flux = WAVELENGTHS**-5 / np.expm1(x)
    flux *= 10 ** (-0.4 * extinction * 5.5e-7 / WAVELENGTHS)
    mags = {
        band: -2.5 * np.log10(integrate.simpson(flux * response, x=WAVELENGTHS))
        for band, response in FILTERS.items()
    }
    return mags["B"] - mags["V"]


YY, XX = np.mgrid[-7:8, -7:8]
IMAGE = np.exp(-np.hypot(XX, YY) / 3)
PSF = np.outer([1, 2, 1], [1, 2, 1]) / 16


@case([1, 0.5, 0.4, 0], [5, 4, 1, 3])
def sersic_image_residual(p):
    r_e, n, q, angle = p
    major = XX * np.cos(angle) + YY * np.sin(angle)
    minor = -XX * np.sin(angle) + YY * np.cos(angle)
    r = np.sqrt(major**2 + (minor / q) ** 2).clip(min=0.1)
    model = np.exp(-special.gammaincinv(2 * n, 0.5) * ((r / r_e) ** (1 / n) - 1))
    return np.square(signal.convolve2d(model, PSF, mode="same") - IMAGE).sum()


class Potential:
    def __init__(self, mass):
        self.mass = mass

    def acceleration(self, position):
        r = np.linalg.norm(position)
        return -self.enclosed_mass(r) * position / r**3


class Hernquist(Potential):
    def __init__(self, mass, a):
        super().__init__(mass)
        self.a = a

    def enclosed_mass(self, r):
        return self.mass * r**2 / (r + self.a) ** 2


@case([0.5, 0.2], [2, 0.6])
def leapfrog_pericenter(p):
    halo = Hernquist(1.0, a=p[0])
    x, v = np.array([1.0, 0.0]), np.array([0.0, p[1]])
    radii = []
    for _ in range(300):
        v += 0.01 * halo.acceleration(x)
        x += 0.02 * v
        v += 0.01 * halo.acceleration(x)
        radii.append(np.sqrt(x @ x))
    return min(radii)


@case([0.05, 0.05], [1, 1])
def binary_lens_jacobian(p):
    z = p[0] + 1j * p[1]
    lenses = np.array([-0.3, 0.7], dtype=complex)
    shear = np.sum(np.array([0.7, 0.3]) / (np.conjugate(z) - lenses) ** 2)
    return 1 / abs(1 - shear * shear.conjugate())


@case([0, 0, 0], [6, 3, 6])
def projected_ellipsoid(angles):
    R = Rotation.from_euler("zxz", angles).as_matrix()
    shape = (R @ np.diag([1, 0.6, 0.3]) @ R.T)[:2, :2]
    small, large = np.linalg.eigvalsh(shape)
    return np.sqrt(small / large)


LOG_T = np.linspace(4, 8, 20)
COOLING = interpolate.interp1d(LOG_T, -22 + np.sin(LOG_T), bounds_error=False, fill_value=-30)


@case(0.01, 3.0)
def cluster_emissivity(r, params=SimpleNamespace(n0=1e-2, rc=0.2, beta=0.67, T0=5e7)):  # noqa: B008
    assert r > 0, f"radius {r} is not positive"
    density = params.n0 * pow(1 + (r / params.rc) ** 2, -1.5 * params.beta)
    temperature = params.T0 / (1 + r)
    return 4 * math.pi * r**2 * density**2 * 10 ** float(COOLING(math.log10(temperature)))


# Particle physics


@case([0.1, 0.1], [3, 3])
def dalitz_isobar(s, M=1.865, m=0.14):
    s12, s23 = s
    s13 = M**2 + 3 * m**2 - s12 - s23
    if min(s12, s23, s13) < 4 * m**2:
        return 0
    resonances = [(0.775, 0.149, 1, 1.0), (0.98, 0.07, 0, 0.5j), (1.275, 0.185, 2, -0.3 + 0.1j)]
    total = 0j
    for (mass, width, spin, coupling), sij in itertools.product(resonances, (s12, s23)):
        q, q0 = np.sqrt(sij / 4 - m**2), np.sqrt(mass**2 / 4 - m**2)
        running = width * (q / q0) ** (2 * spin + 1) * mass / np.sqrt(sij)
        angular = legendre.legval((s13 - sij) / M**2, [0] * spin + [1])
        total += coupling * angular / (mass**2 - sij - 1j * mass * running)
    return total.real**2 + total.imag**2


@case(2.0, 500.0)
def running_coupling(Q):
    thresholds = np.array([1.3, 4.2, 173.0])
    nf = 3 + int(np.sum(thresholds < Q))
    Lambda = {3: 0.33, 4: 0.29, 5: 0.21, 6: 0.09}[nf]
    b0, b1 = 11 - 2 * nf / 3, 102 - 38 * nf / 3
    t = np.log(Q**2 / Lambda**2)
    return 4 * np.pi / (b0 * t) * (1 - b1 * np.log(t) / (b0**2 * t))


class Flavor(enum.Enum):
    UP = 2 / 3
    DOWN = -1 / 3


def parton_density(flavor, x):
    if not 0 < x < 1:
        raise ValueError("x is out of range")
    return x**-0.5 * (1 - x) ** (3 if flavor is Flavor.UP else 4)


@case([0.01, 0.01], [0.99, 0.99])
def parton_luminosity(x):
    x1, x2 = x.tolist()
    return math.fsum(q.value**2 * parton_density(q, x1) * parton_density(q, x2) for q in Flavor)


@case([0.1, 0.5], [3.0, 4])
def partial_wave_cross_section(v):
    theta, k = v
    f = 0
    for ell in range(8):
        delta = np.arctan(special.spherical_jn(ell, k) / special.spherical_yn(ell, k))
        wave = np.exp(1j * delta) * np.sin(delta) * special.eval_legendre(ell, np.cos(theta))
        f = f + (2 * ell + 1) * wave / k
    return np.abs(f) ** 2


@case([-2] * 8, [2] * 8)
def lattice_path_integral(x, a=0.5):
    kinetic = (np.roll(x, -1) - x) ** 2 / (2 * a)
    potential = a * np.array([xi**2 / 2 if abs(xi) < 1.5 else xi**4 / 4.5 for xi in x])
    return np.exp(-(kinetic + potential).sum())


@case([0.5, 0], [10, 3])
def matter_oscillation(v):
    E, potential = v
    c, s = np.cos(0.6), np.sin(0.6)
    H = np.zeros((2, 2), dtype=np.complex128)
    H += np.array([[c, s], [-s, c]]) @ np.diag([0, 2.5 / E]) @ np.array([[c, -s], [s, c]])
    H[0, 0] += potential
    energies, states = np.linalg.eigh(H)
    evolution = states @ np.diag(np.exp(-1j * energies)) @ states.conj().T
    return abs(evolution[1, 0]) ** 2


# Finance


@dataclass
class Account:
    balance: float
    peak: float = 0.0
    fees: list = field(default_factory=list)

    def step(self, growth):
        self.balance *= growth
        if self.balance > self.peak:
            self.fees.append(0.2 * (self.balance - self.peak))
            self.peak = self.balance


@case([-3] * 5, [3] * 5)
def high_water_mark_fees(z):
    account = Account(100.0, peak=100.0)
    for shock in z:
        account.step(math.exp(0.05 + 0.1 * shock))
    return sum(account.fees)


@case([-3] * 48, [3] * 48)
def heston_barrier_path(z):
    z1, z2 = z.reshape(2, -1)
    S, v, dt = [100.0], 0.04, 1 / 24
    for a, b in zip(z1, z2, strict=True):
        S.append(S[-1] * np.exp(-0.5 * v * dt + np.sqrt(v * dt) * a))
        v = max(v + 2 * (0.04 - v) * dt + 0.3 * np.sqrt(v * dt) * (0.7 * b - 0.7 * a), 0)
    return max(S[-1] - 100, 0) * (max(S) < 150)


@case(4.0, 20.0)
def implied_volatility(price, S=100, K=100):
    sigma = 0.2
    for _ in range(100):
        d1 = (np.log(S / K) + 0.5 * sigma**2) / sigma
        error = S * stats.norm.cdf(d1) - K * stats.norm.cdf(d1 - sigma) - price
        if abs(error) < 1e-10:
            return sigma
        sigma -= error / (S * stats.norm.pdf(d1))
    warnings.warn("no convergence", stacklevel=2)
    return np.nan


@case(-4.0, 4.0)
def tranche_loss_recursion(z):
    p = special.ndtr((special.ndtri(np.linspace(0.01, 0.1, 20)) - 0.5 * z) / np.sqrt(0.75))
    losses = np.zeros(len(p) + 1)
    losses[0] = 1
    for pi in p:
        losses[1:] = losses[1:] * (1 - pi) + losses[:-1] * pi
        losses[0] *= 1 - pi
    return np.clip(np.arange(21) / 20 - 0.03, 0, 0.04) @ losses


@case([80, 0.1], [120, 0.3])
def merton_jump_series(p):
    S, sigma = p
    price, n, weight = 0.0, 0, 1.0
    while weight > 1e-12:
        weight = math.exp(-1) / math.factorial(n)
        s = math.sqrt(sigma**2 + n * 0.01)
        d = math.log(S / 100) / s + s / 2
        price += weight * (S * special.ndtr(d) - 100 * special.ndtr(d - s))
        n += 1
    return price


BRACKETS = [(0, 0.1), (11e3, 0.12), (45e3, 0.22), (95e3, 0.24), (182e3, 0.32), (231e3, 0.35)]


@case([9, 9], [13, 13])
def household_tax(log_incomes):
    total = 0
    for income in np.exp(log_incomes):
        for (low, rate), (high, _) in zip(BRACKETS, [*BRACKETS[1:], (np.inf, 0)], strict=True):
            if income <= low:
                break
            total += rate * (min(income, high) - low)
    return round(total, 2)


# Reliability and epidemiology


@case([0.5, 60], [2, 120])
def paris_law_cycles(x):
    a, stress = x[0] * 1e-3, x[1]
    cycles = 0
    with np.errstate(over="ignore"):
        while a < 0.02 and cycles < 1e6:
            a += 5000 * 1e-11 * (stress * np.sqrt(np.pi * a)) ** 3
            cycles += 5000
    return cycles


PATHS = [(0, 3), (1, 4), (0, 2, 4), (1, 2, 3)]


@case([0.5] * 5, [1] * 5)
def bridge_network(p):
    reliability = 0.0
    for states in itertools.product([False, True], repeat=5):
        if any(all(states[i] for i in path) for path in PATHS):
            reliability += np.prod(np.where(states, p, 1 - p))
    return reliability


@case([0.5] * 10, [2] * 10)
def daniels_bundle(strengths):
    ordered = np.sort(strengths)
    return np.max((len(ordered) - np.arange(len(ordered))) * ordered) - 6


@case([800, 0.02], [1200, 0.1])
def shear_frame_response(x):
    k, damping = x
    K = k * (2 * np.eye(3) - np.eye(3, k=1) - np.eye(3, k=-1))
    K[-1, -1] = k
    response = [
        abs(np.linalg.solve(K * (1 + 2j * damping) - w**2 * np.eye(3), np.ones(3))[-1])
        for w in (10, 14, 18)
    ]
    return max(response)


CONTACTS = rng.uniform(0.5, 3, (4, 4))


@case([0.1] * 4, [1] * 4)
def next_generation_number(susceptibility):
    return np.max(np.abs(np.linalg.eigvals(np.diag(susceptibility) @ CONTACTS)))


DEFAULTS = {"beta": 0.4, "gamma": 0.1, "lockdown": 30}


@case([0.2, 10], [0.6, 50])
def lockdown_final_size(x):
    params = copy.deepcopy(DEFAULTS)
    params.update(beta=x[0], lockdown=x[1])
    state = {"S": 0.999, "I": 0.001}
    for day in range(120):
        beta = params["beta"]
        if day > params["lockdown"]:
            beta *= 0.3
        infections = beta * state["S"] * state["I"]
        state["S"] -= infections
        state["I"] += infections - params["gamma"] * state["I"]
    return 1 - state["S"]


# Statistics

DESIGN = rng.normal(size=(60, 3))
RATINGS = rng.integers(0, 4, 60)
TIMES, EVENTS = rng.exponential(size=60), rng.random(60) < 0.8


@case([-1] * 6, [1] * 6)
def ordered_logit(theta):
    beta, raw = np.split(theta, [3])
    cuts = np.concatenate(([-np.inf], np.cumsum([raw[0], *np.exp(raw[1:])]), [np.inf]))
    eta = DESIGN.dot(beta)
    return np.log(special.expit(cuts[RATINGS + 1] - eta) - special.expit(cuts[RATINGS] - eta)).sum()


@case([-1] * 3, [1] * 3)
def cox_partial_likelihood(beta):
    risk = DESIGN @ beta
    return sum(risk[i] - np.log(np.exp(risk[TIMES[i] <= TIMES]).sum()) for i in np.where(EVENTS)[0])


ARRIVALS = np.cumsum(TIMES)


@case([0.2, 0.1, 1], [1, 0.9, 3])
def hawkes_process(theta):
    mu, alpha, beta = theta
    loglik = -mu * ARRIVALS[-1] + alpha / beta * np.expm1(beta * (ARRIVALS - ARRIVALS[-1])).sum()
    for i, t in enumerate(ARRIVALS):
        loglik += np.log(mu + alpha * np.exp(-beta * (t - ARRIVALS[:i])).sum())
    return loglik


@case([-0.5, -0.5, 0.5], [0.5, 0.5, 2])
def arma_residuals(theta):
    phi, ma, sigma = theta
    residuals = signal.lfilter([1, -phi], [1, ma], DESIGN[:, 0])
    return -len(residuals) * np.log(sigma) - residuals @ residuals / (2 * sigma**2)


Component = collections.namedtuple("Component", "weight mean scale")


@case([-1] * 6, [1] * 6)
def correlated_mixture(theta):
    L = np.zeros((2, 2))
    L[np.tril_indices(2)] = theta[:3]
    L[np.diag_indices(2)] = np.exp(np.diag(L))
    weights = special.softmax([0, theta[3]])
    components = [Component(weights[0], theta[4:], L), Component(weights[1], -theta[4:], np.eye(2))]
    terms = []
    for c in components:
        z = linalg.solve_triangular(c.scale, (DESIGN[:, :2] - c.mean).T, lower=True)
        terms.append(np.log(c.weight) - 0.5 * (z**2).sum(0) - np.log(c.scale.diagonal()).sum())
    return np.logaddexp(*terms).sum()


@case([-1, 0.5], [1, 2])
def huber_regression(theta):
    r = np.abs(DESIGN[:, 0] - theta[0] * DESIGN[:, 1]) / theta[1]
    small = r <= 1.345
    loss = np.empty_like(r)
    loss[small] = 0.5 * r[small] ** 2
    loss[~small] = 1.345 * (r[~small] - 0.6725)
    return loss.sum() + np.median(r)
