import cmath
import dataclasses
import functools
import math
from dataclasses import dataclass

import numpy as np
from scipy import integrate, linalg, special, stats

from asv_benchmarks.corpus.registry import case

rng = np.random.default_rng(1)

# Astrophysics

Z_SN = np.sort(rng.uniform(0.02, 1.2, 40))
MU_SN = 5 * np.log10(4300 * Z_SN * (1 + 0.7 * Z_SN)) + 25


@case([0.1, 60], [0.5, 80])
def supernova_chi2(theta):
    Om, H0 = theta
    zs = np.linspace(0, Z_SN.max(), 200)
    E = np.sqrt(Om * (1 + zs) ** 3 + 1 - Om)
    dc = integrate.cumulative_trapezoid(1 / E, zs, initial=0) * 299792.458 / H0
    mu = 5 * np.log10((1 + Z_SN) * np.interp(Z_SN, zs, dc)) + 25
    return -0.5 * np.sum(((mu - MU_SN) / 0.15) ** 2)


@dataclass(frozen=True)
class Cosmology:
    h: float = 0.7
    Om: float = 0.3

    @property
    def hubble_distance(self):
        return 2997.9 / self.h

    def efunc(self, z):
        return np.sqrt(self.Om * (1 + z) ** 3 + 1 - self.Om)

    def comoving_distance(self, z):
        grid = np.linspace(0.0, z, 64)
        return self.hubble_distance * np.trapezoid(1 / self.efunc(grid), grid)


FIDUCIAL = Cosmology()


@case([0.01, 0.2], [3, 0.4])
def comoving_volume_element(p):
    cosmo = dataclasses.replace(FIDUCIAL, Om=p[1])
    return cosmo.hubble_distance * cosmo.comoving_distance(p[0]) ** 2 / cosmo.efunc(p[0])


T_RV = np.sort(rng.uniform(0, 100, 25))
RV = 10 * np.sin(T_RV / 3) + rng.normal(size=25)


def solve_kepler(M, e, tol=1e-10):
    E = M.copy()
    for _ in range(50):
        dE = (E - e * np.sin(E) - M) / (1 - e * np.cos(E))
        E -= dE
        if np.max(np.abs(dE)) < tol:
            break
    return E


@case([15, 5, 0, 0], [22, 15, 0.6, 6])
def radial_velocity(theta):
    P, K, e, w = theta
    E = solve_kepler(np.mod(2 * np.pi * T_RV / P, 2 * np.pi), e)
    nu = 2 * np.arctan2(np.sqrt(1 + e) * np.sin(E / 2), np.sqrt(1 - e) * np.cos(E / 2))
    return stats.norm.logpdf(RV, K * (np.cos(nu + w) + e * np.cos(w)), 1.0).sum()


PHASE = np.linspace(-0.1, 0.1, 60)


@case([0.05, 8, 0], [0.15, 15, 0.9])
def uniform_disc_transit(theta):
    p, a, b = theta
    z = np.sqrt((a * np.sin(PHASE)) ** 2 + (b * np.cos(PHASE)) ** 2)
    flux = np.ones(len(z))
    flux[z <= 1 - p] = 1 - p**2
    edge = np.where((z > 1 - p) & (z < 1 + p))
    k0 = np.arccos((p**2 + z[edge] ** 2 - 1) / (2 * p * z[edge]))
    k1 = np.arccos((1 - p**2 + z[edge] ** 2) / (2 * z[edge]))
    area = p**2 * k0 + k1 - 0.5 * np.sqrt(4 * z[edge] ** 2 - (1 + z[edge] ** 2 - p**2) ** 2)
    flux[edge] -= area / np.pi
    return flux.mean()


@case(2.0, 100.0)
def power_law_with_smoothing(m, mmin=5.0, delta=4.0, alpha=3.4):
    m = np.atleast_1d(m)
    window = np.zeros(m.shape)
    ramp = np.logical_and(m > mmin, m < mmin + delta)
    with np.errstate(over="ignore"):
        window[ramp] = 1 / (1 + np.exp(delta / (m[ramp] - mmin) + delta / (m[ramp] - mmin - delta)))
    window[m >= mmin + delta] = 1
    out = m**-alpha * window
    return out.item() if out.size == 1 else out


FREQUENCIES = np.linspace(20, 300, 64)
PSD = 1e-46 * ((FREQUENCIES / 100) ** -4 + 2 + (FREQUENCIES / 100) ** 2)
STRAIN = 1e-23 * (rng.normal(size=64) + 1j * rng.normal(size=64))


@case([20, 0, -0.01], [40, 6, 0.01])
def chirp_likelihood(theta):
    mc, phi, tc = theta
    mc *= 4.925e-6
    psi = 2 * np.pi * FREQUENCIES * tc - phi + 3 / 128 * (np.pi * mc * FREQUENCIES) ** (-5 / 3)
    h = 1e-21 * FREQUENCIES ** (-7 / 6) * np.exp(-1j * psi)
    return 4 * np.real(np.sum(np.conj(STRAIN) * h / PSD)) - 2 * np.vdot(h, h / PSD).real


def rotation_matrix(angle, axis):
    R = np.eye(3)
    i, j = [(1, 2), (2, 0), (0, 1)][axis]
    R[i, i] = R[j, j] = np.cos(angle)
    R[i, j], R[j, i] = -np.sin(angle), np.sin(angle)
    return R


@case([0, 0, 0], [6, 3, 3])
def antenna_pattern(angles):
    ra, dec, psi = angles
    R = rotation_matrix(psi, 2) @ rotation_matrix(dec, 1) @ rotation_matrix(ra, 2)
    plus = np.outer(R[0], R[0]) - np.outer(R[1], R[1])
    return np.tensordot(np.diag([0.5, -0.5, 0]), plus) ** 2


# Particle physics

GAMMA = [np.kron(np.diag([1, -1]), np.eye(2))] + [
    np.kron([[0, 1], [-1, 0]], s)
    for s in ([[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]])
]


def slash(p):
    return p[0] * GAMMA[0] - sum(p[i] * GAMMA[i] for i in range(1, 4))


@case([1, -1], [5, 1])
def dirac_trace(v):
    E, c = v
    p, k = [E, 0, 0, E], [E, E * math.sqrt(1 - c * c), 0, E * c]
    return np.trace(slash(p) @ GAMMA[1] @ slash(k) @ GAMMA[1]).real


@case([0.5, 0], [5, 6])
def neutrino_appearance(v, L=1300):
    E, delta = v
    s12, s13, s23 = np.sqrt([0.307, 0.022, 0.546])
    c12, c13, c23 = np.sqrt(1 - np.array([s12, s13, s23]) ** 2)
    U13 = np.array(
        [[c13, 0, s13 * np.exp(-1j * delta)], [0, 1, 0], [-s13 * np.exp(1j * delta), 0, c13]]
    )
    U = np.array([[1, 0, 0], [0, c23, s23], [0, -s23, c23]]) @ U13
    U = U.dot(np.array([[c12, s12, 0], [-s12, c12, 0], [0, 0, 1]]))
    amplitude = 0
    for i, m2 in enumerate([0, 7.5e-5, 2.5e-3]):
        amplitude += U[1, i].conjugate() * U[0, i] * cmath.exp(-2.534j * m2 * L / E)
    return abs(amplitude) ** 2


@case(50.0, 900.0)
def higgs_loop_factor(mh, mt=173.0):
    tau = (mh / (2 * mt)) ** 2
    if tau <= 1:
        f = math.asin(math.sqrt(tau)) ** 2
    else:
        beta = math.sqrt(1 - 1 / tau)
        f = -0.25 * (math.log((1 + beta) / (1 - beta)) - 1j * math.pi) ** 2
    return abs(2 * (tau + (tau - 1) * f) / tau**2) ** 2


class Momentum:
    def __init__(self, E, px, py, pz):
        self.E, self.vec = E, np.array([px, py, pz])

    def __add__(self, other):
        return Momentum(self.E + other.E, *(self.vec + other.vec))

    def __rmul__(self, scale):
        return type(self)(scale * self.E, *(scale * self.vec))

    @property
    def pt(self):
        return math.hypot(*self.vec[:2])

    def mass2(self):
        return self.E**2 - self.vec.dot(self.vec)

    def boost_z(self, y):
        E, pz = self.E, self.vec[2]
        self.E = E * np.cosh(y) + pz * np.sinh(y)
        self.vec[2] = pz * np.cosh(y) + E * np.sinh(y)


@case([0.1, -1, -2], [1, 1, 2])
def dilepton_cuts(x):
    s = np.sqrt(1 - x[1] ** 2)
    leptons = [100 * x[0] * Momentum(1, sign * s, 0, sign * x[1]) for sign in (1, -1)]
    for lepton in leptons:
        lepton.boost_z(x[2])
    if any(lep.pt < 20 or abs(np.arctanh(lep.vec[2] / lep.E)) > 2.5 for lep in leptons):
        return 0.0
    return (1 + x[1] ** 2) / (leptons[0] + leptons[1]).mass2()


@case([0.01] * 16, [0.99] * 16)
def rambo_leading_pt(u):
    r = u.reshape(4, 4)
    c, phi, E = 2 * r[:, 0] - 1, 2 * np.pi * r[:, 1], -np.log(r[:, 2] * r[:, 3])
    q = np.empty((4, 4))
    q[:, 0] = E
    q[:, 1] = E * np.sqrt(1 - c**2) * np.cos(phi)
    q[:, 2] = E * np.sqrt(1 - c**2) * np.sin(phi)
    q[:, 3] = E * c
    Q = q.sum(axis=0)
    M = np.sqrt(Q[0] ** 2 - np.sum(Q[1:] ** 2))
    b = -Q[1:] / M
    bq = q[:, 1:] @ b
    p = (q[:, 1:] + np.outer(q[:, 0] + bq / (1 + Q[0] / M), b)) / M
    return sorted(np.hypot(p[:, 0], p[:, 1]), reverse=True)[0]


EDGES = np.linspace(100, 160, 13)
COUNTS = rng.poisson(100 * np.exp(-np.arange(12) / 5))


@case([0, 120, 20], [60, 130, 40])
def binned_bump_hunt(theta):
    ns, mass, slope = theta
    signal = ns * np.diff(stats.norm.cdf(EDGES, mass, 2.0))
    background = -np.diff(np.exp(-EDGES / slope))
    expected = signal + COUNTS.sum() * background / background.sum()
    return np.sum(special.xlogy(COUNTS, expected) - expected)


@case(0.01, 1.0)
def thermal_relic_integrand(v, x=20):
    s = 4 / (1 - v**2 / 4)
    return (s - 4) * np.sqrt(s) * special.kn(1, x * np.sqrt(s)) / special.kn(2, x) ** 2


# Finance


@case(0.01, 60.0)
def heston_integrand(u, S=100, K=105, T=1.0, v0=0.04, kappa=2, theta=0.04, xi=0.5, rho=-0.7):
    i = complex(0, 1)
    d = np.sqrt((rho * xi * u * i - kappa) ** 2 + xi**2 * (i * u + u**2))
    g = (kappa - rho * xi * i * u - d) / (kappa - rho * xi * i * u + d)
    C = (kappa - rho * xi * i * u - d) * T - 2 * np.log((1 - g * np.exp(-d * T)) / (1 - g))
    D = (kappa - rho * xi * i * u - d) / xi**2 * (1 - np.exp(-d * T)) / (1 - g * np.exp(-d * T))
    cf = np.exp(kappa * theta / xi**2 * C + D * v0 + i * u * np.log(S))
    return (np.exp(-i * u * np.log(K)) * cf / (i * u)).real


@case([-3] * 4 + [0], [3] * 4 + [0.9])
def worst_of_basket(x):
    z, rho = x[:-1], x[-1]
    corr = np.full((4, 4), rho)
    np.fill_diagonal(corr, 1.0)
    ST = np.exp(-0.02 + 0.2 * np.linalg.cholesky(corr) @ z)
    return max(1 - ST.min(), 0.0)


@case([-3] * 12, [3] * 12)
def autocallable_note(z):
    path = np.exp(np.cumsum(0.06 * z))
    called = np.nonzero(path >= 1.05)[0]
    if len(called) > 0:
        return (1 + 0.01 * (called[0] + 1)) * np.exp(-0.002 * (called[0] + 1))
    return path[-1] if (path < 0.7).any() else 1.0


@case(0.1, 0.5)
def binomial_tree_put(sigma, steps=30):
    u = math.exp(sigma / math.sqrt(steps))
    q = (math.exp(0.05 / steps) - 1 / u) / (u - 1 / u)
    values = np.maximum(100 - 100 * u ** np.arange(-steps, steps + 1, 2), 0)
    for n in range(steps - 1, -1, -1):
        values = math.exp(-0.05 / steps) * (q * values[1:] + (1 - q) * values[:-1])
        values = np.maximum(values, 100 - 100 * u ** np.arange(-n, n + 1, 2))
    return values[0]


RETURNS = 0.01 * rng.standard_t(5, (100, 3))


@case([0.01] * 3, [1] * 3)
def expected_shortfall(w):
    losses = -RETURNS @ (w / w.sum())
    var = np.percentile(losses, 95)
    return losses[losses >= var].mean()


@case([0.02, -0.02, -0.02, 0.5], [0.06, 0.02, 0.02, 4])
def nelson_siegel_bond(b):
    def zero_rate(t):
        decay = (1 - math.exp(-t / b[3])) / (t / b[3])
        return b[0] + b[1] * decay + b[2] * (decay - math.exp(-t / b[3]))

    cashflows = {t / 2: 2.5 for t in range(1, 21)}
    cashflows[10.0] += 100
    return sum(c * math.exp(-zero_rate(t) * t) for t, c in cashflows.items())


# Reliability and epidemiology


@case([150, 1, 5], [250, 3, 15])
def spring_chain_displacement(x):
    E, A, load = x
    K = np.zeros((6, 6))
    for e in range(5):
        k = E * A / (1 + 0.1 * e)
        K[e : e + 2, e : e + 2] += k * np.array([[1, -1], [-1, 1]])
    f = np.zeros(5)
    f[-1] = load
    return 0.2 - np.abs(np.linalg.solve(K[1:, 1:], f)).max()


@case([0.01, 0.1], [0.2, 2])
def markov_availability(rates):
    lam, mu = rates
    Q = np.array([[-2 * lam, 2 * lam, 0], [mu, -mu - lam, lam], [0, mu, -mu]])
    return (np.array([1, 0, 0]) @ linalg.expm(Q * 10))[:2].sum()


LIFETIMES, FAILED = rng.weibull(1.5, 50) * 100, rng.random(50) < 0.7


@case([0.5, 50, 0], [3, 200, 10])
def censored_weibull(theta):
    shape, scale, threshold = theta
    dist = stats.weibull_min(shape, scale=scale)
    observed = threshold < LIFETIMES
    failures = LIFETIMES[observed & FAILED]
    return dist.logpdf(failures).sum() + dist.logsf(LIFETIMES[observed & ~FAILED]).sum()


@case([0.01] * 5, [0.99] * 5)
def three_out_of_five(u):
    times = [-math.log(ui) / rate for ui, rate in zip(u, (1, 1, 2, 2, 3), strict=True)]
    times.sort()
    return float(times[2] > 0.4)


SERIAL = stats.gamma.pdf(np.arange(1, 41), 3, scale=2)


@case([1, 0.5], [3, 1])
def renewal_equation(R):
    cases = np.zeros(40)
    cases[0] = 10
    for t in range(1, 40):
        cases[t] = (R[0] if t < 20 else R[1]) * np.dot(cases[:t][::-1], SERIAL[:t])
    return cases.sum()


def seir(y, beta, gamma):
    s, e, i, _ = y
    return np.array([-beta * s * i, beta * s * i - e / 3, e / 3 - gamma * i, gamma * i])


@case([0.3, 0.1], [0.9, 0.3])
def seir_runge_kutta(p):
    f = functools.partial(seir, beta=p[0], gamma=p[1])
    y, history = np.array([0.99, 0, 0.01, 0]), []
    for _ in range(100):
        k1 = f(y)
        k2 = f(y + k1 / 2)
        k3 = f(y + k2 / 2)
        y = y + (k1 + 2 * k2 + 2 * k3 + f(y + k3)) / 6
        history.append(y)
    return np.array(history)[:, 2].max()


# Statistics

X_GP = np.sort(rng.uniform(0, 10, 50))
Y_GP = np.sin(X_GP) + 0.1 * rng.normal(size=50)


@case([-1, -1, -3], [1, 1, 0])
def gaussian_process_evidence(log_theta):
    amplitude, length, noise = np.exp(log_theta)
    r = np.sqrt(3) * np.abs(X_GP[:, None] - X_GP[None, :]) / length
    K = amplitude**2 * (1 + r) * np.exp(-r)
    K[np.diag_indices_from(K)] += noise**2
    factor = linalg.cho_factor(K, lower=True)
    return -0.5 * Y_GP @ linalg.cho_solve(factor, Y_GP) - np.log(np.diag(factor[0])).sum()


@case([0.01, 0.01], [1, 1])
def kalman_local_trend(theta):
    F, H = np.array([[1.0, 1.0], [0.0, 1.0]]), np.array([[1.0, 0.0]])
    Q, R = theta[0] * np.eye(2), np.array([[theta[1]]])
    m, P, loglik = np.zeros(2), np.eye(2), 0.0
    for y in Y_GP:
        m, P = F @ m, F @ P @ F.T + Q
        S = H @ P @ H.T + R
        innovation = y - H @ m
        gain = P @ H.T @ np.linalg.inv(S)
        m, P = m + gain @ innovation, (np.eye(2) - gain @ H) @ P
        loglik -= 0.5 * (np.linalg.slogdet(S)[1] + innovation @ np.linalg.solve(S, innovation))
    return loglik


@case([0.5, 0.5, -1, 0], [0.99, 0.99, 0, 1])
def hidden_markov_forward(theta):
    log_A = np.log([[theta[0], 1 - theta[0]], [1 - theta[1], theta[1]]])
    log_B = stats.norm.logpdf(Y_GP[:, np.newaxis], loc=theta[2:], scale=0.5)
    alpha = np.log(0.5) + log_B[0]
    for t in range(1, len(Y_GP)):
        alpha = special.logsumexp(alpha[:, None] + log_A, axis=0) + log_B[t]
    return special.logsumexp(alpha)


@case([1, 1, 1], [49, 5, 5])
def poisson_change_point(theta):
    counts, tau = np.round(LIFETIMES / 40), int(theta[0])
    before = stats.poisson.logpmf(counts[:tau], theta[1]).sum()
    return before + stats.poisson.logpmf(counts[tau:], theta[2]).sum()
