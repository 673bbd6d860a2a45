import bisect
import cmath
import heapq
import math
from collections import defaultdict, deque
from dataclasses import asdict, dataclass
from functools import partial
from itertools import accumulate, combinations, pairwise

import numpy as np
from numpy import cos, exp, log, pi, sin, sqrt
from scipy import interpolate, linalg, ndimage, special, stats

from asv_benchmarks.corpus.registry import case

rng = np.random.default_rng(4)

# Astrophysics


def schechter(M, M_star=-20.5, alpha=-1.2):
    L = 10 ** (0.4 * (M_star - M))
    return 0.4 * log(10) * L ** (alpha + 1) * exp(-L)


@case([-24, 0.01], [-16, 0.5])
def survey_number_counts(p):
    M, z = p[..., 0], p[..., 1]
    m = M + 5 * np.log10(4300 * z * (1 + z)) + 25
    completeness = np.where(m < 20, 1.0, 0.5 * special.erfc((m - 21) / 0.4))
    return np.squeeze(schechter(M) * completeness * z**2)


AGES, METALS = np.linspace(8, 10, 9), np.linspace(-2, 0.5, 6)
ISOCHRONES = interpolate.RegularGridInterpolator((AGES, METALS), rng.normal(size=(9, 6, 3)))


@case([8, -2], [10, 0.5])
def isochrone_fit(p):
    bounds = np.array([[8, 10], [-2, 0.5]])
    if not np.all((bounds[:, 0] <= p) & (p <= bounds[:, 1])):
        return -np.inf
    residual = ISOCHRONES(p).ravel() - [0.1, 0.2, 0.3]
    return -0.5 * residual.T @ np.linalg.inv(0.5 * np.eye(3) + 0.1) @ residual


VELOCITY = np.linspace(-100, 100, 81)


@case([0.2, 5, -20], [3, 20, 20])
def absorption_equivalent_width(p):
    tau0, b, v0 = p
    tau = tau0 * special.voigt_profile(VELOCITY - v0, b, 1.0) / special.voigt_profile(0, b, 1.0)
    observed = ndimage.gaussian_filter1d(exp(-tau), 2)
    return (1 - observed)[np.abs(VELOCITY - v0) < 3 * b].sum() * np.mean(np.diff(VELOCITY))


@case([0.5, 0.05], [20, 0.5])
def exponential_disc_rotation(p):
    R, bulge = p
    y = R / 6
    bessel = special.iv(0, y) * special.kv(0, y) - special.iv(1, y) * special.kv(1, y)
    parts = {"disc": 4 * y**2 * bessel, "bulge": bulge * R / (R + 0.5) ** 2}
    parts["halo"] = (np.log1p(R / 15) - R / (R + 15)) / R
    return sum(parts.values()) ** 0.5


@case([-1] * 12, [1] * 12)
def cluster_binding_energy(x):
    positions = x.reshape((4, 3))
    separations = positions[:, None, :] - positions[None, :, :]
    r = sqrt(np.sum(separations**2, axis=-1))
    np.fill_diagonal(r, np.inf)
    return -0.5 * np.sum(1.0 / r)


@case([0.1, 0], [3, 6])
def beam_multipole(angles):
    theta, phi = angles
    total = sum(special.sph_harm_y(2, m, theta, phi) * (1 + 0.5j * m) for m in range(-2, 3))
    return np.absolute(total) ** 2 * sin(theta)


@case([5, 0.1], [50, 1])
def inspiral_time(p):
    m1, q = p
    m1, m2 = sorted((m1, q * m1), reverse=True)
    chirp = np.float_power(m1 * m2, 0.6) / np.cbrt(m1 + m2) ** 0.6
    return np.exp2(np.log2(2.18) - 5 / 3 * np.log2(chirp / 1.21))


# Particle physics

SIGMA = np.array([[[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])


@case([0, 0, 0], [3, 6, 5])
def spin_precession(v):
    theta, phi, t = v
    n = [sin(theta) * cos(phi), sin(theta) * sin(phi), cos(theta)]
    U = linalg.expm(-0.5j * t * np.einsum("i,ijk->jk", n, SIGMA))
    psi = U @ np.array([1, 0])
    return np.real(psi.conj() @ SIGMA[2] @ psi)


@case([0.2, 0], [3, 6])
def spinor_product(v):
    def spinor(theta, phi):
        return np.array([cos(theta / 2), cmath.rect(sin(theta / 2), phi)])

    momenta = [spinor(0.1, 0), spinor(v[0], v[1]), spinor(2, 1), spinor(pi - v[0] / 2, 3)]
    brackets = [np.linalg.det(np.array([a, b])) for a, b in pairwise([*momenta, momenta[0]])]
    return abs(brackets[0] ** 4 / np.prod(brackets)) ** 2


@case([20, -2, 0] * 3, [100, 2, 6] * 3)
def jet_isolation(x):
    jets = [{"pt": pt, "eta": eta, "phi": phi} for pt, eta, phi in x.reshape(3, 3)]
    for a, b in combinations(jets, 2):
        dphi = (a["phi"] - b["phi"] + pi) % (2 * pi) - pi
        if math.hypot(a["eta"] - b["eta"], dphi) < 0.4:
            return 0.0
    central = [jet for jet in jets if abs(jet["eta"]) < 1.5]
    return sum(jet["pt"] for jet in central) / max(len(central), 1)


@case(0.01, 0.77)
def beta_decay_spectrum(T, Z=1, Q=0.782, me=0.511):
    E = T + me
    p = sqrt(E**2 - me**2)
    eta, g = Z / 137 * E / p, sqrt(1 - (Z / 137) ** 2)
    fermi = exp(pi * eta) * abs(special.gamma(g + 1j * eta)) ** 2
    return fermi * p * E * (Q - T) ** 2 * np.heaviside(Q - T, 0)


NOMINAL, UP, DOWN = 50 + 10 * rng.random((3, 8))


@case([0, -2, -2], [2, 2, 2])
def template_morphing(pars):
    mu, *nuisances = pars
    expected = NOMINAL.copy()
    for alpha in nuisances:
        expected *= (UP / NOMINAL) ** alpha if alpha >= 0 else (DOWN / NOMINAL) ** -alpha
    expected[3:5] += mu * 5
    counts = NOMINAL.astype(int)
    return stats.poisson(expected).logpmf(counts).sum() + stats.norm().logpdf(nuisances).sum()


@case([-pi, -pi], [pi, pi])
def graphene_occupation(k, beta=5.0):
    deltas = np.array([[0.5, sqrt(3) / 2], [0.5, -sqrt(3) / 2], [-1, 0]])
    f = exp(1j * deltas.dot(k)).sum()
    energies = np.linalg.eigvalsh(np.array([[0.1, f], [f.conj(), -0.1]]))
    return np.sum(energies / (exp(beta * energies) + 1))


# Finance

TENORS, RATES = [0.25, 1, 2, 5, 10, 30], [0.05, 0.047, 0.043, 0.04, 0.041, 0.043]


@case(0.3, 29.0)
def discount_factor(t):
    i = bisect.bisect_right(TENORS, t)
    w = (t - TENORS[i - 1]) / (TENORS[i] - TENORS[i - 1])
    return math.e ** (-t * ((1 - w) * RATES[i - 1] + w * RATES[i]))


@dataclass
class Market:
    spot: float = 100.0
    vol: float = 0.2
    rate: float = 0.03


def put_price(spot, vol, rate, strike):
    d2 = (log(spot / strike) + rate - vol**2 / 2) / vol
    return strike * exp(-rate) * special.ndtr(-d2) - spot * special.ndtr(-d2 - vol)


@case([80, 0.1], [120, 0.4])
def finite_difference_greeks(x):
    market = asdict(Market(*x))
    price = partial(put_price, strike=100)
    greeks = [
        (price(**{**market, k: v * 1.01}) - price(**market)) / 0.01 for k, v in market.items()
    ]
    return np.linalg.norm(greeks, ord=1)


@case([0.01] * 10, [0.99] * 10)
def first_ruin_time(u):
    claims = -np.log(u)
    surplus = list(accumulate(1.1 - claims, initial=1.0))
    return next((t for t, s in enumerate(surplus) if s < 0), len(surplus))


@case([0.1] * 3, [0.4] * 3)
def minimum_variance_weights(vols):
    corr = linalg.toeplitz(0.5 ** np.arange(3))
    covariance = np.diag(vols).dot(corr).dot(np.diag(vols))
    w = np.linalg.pinv(covariance) @ np.ones(3)
    w /= w.sum()
    w[w < 0] = 0
    return sqrt(w @ covariance @ w)


@case([-3] * 24, [3] * 24)
def trailing_volatility_target(z):
    window, wealth = deque([0.02] * 4, maxlen=4), 1.0
    for r in 0.03 * z:
        leverage = min(2.0, 0.02 / (np.std(window) + 1e-3))
        wealth *= 1 + leverage * r
        window.append(r)
    return wealth


@case([0.01, 60], [0.08, 360])
def mortgage_interest(x):
    rate, months = x[0] / 12, int(round(x[1]))  # noqa: RUF046
    payment = rate / (1 - (1 + rate) ** -months)
    balances = (1 + rate) ** np.arange(months) * (1 - payment / rate) + payment / rate
    return rate * balances.sum()


# Reliability and epidemiology


@case([-pi] * 3, [pi] * 3)
def ishigami(x, a=7, b=0.1):
    x = np.atleast_2d(x)
    y = np.zeros([x.shape[0]])
    for i, row in enumerate(x):
        y[i] = sin(row[0]) + a * sin(row[1]) ** 2 + b * row[2] ** 4 * sin(row[0])
    return y[0] if len(y) == 1 else y


MARGINALS = [stats.lognorm(0.1, scale=300), stats.gumbel_r(100, 20), stats.uniform(0.9, 0.2)]


@case([-3] * 3, [3] * 3)
def nataf_limit_state(u):
    z = linalg.cholesky([[1, 0.3, 0], [0.3, 1, 0], [0, 0, 1]], lower=True) @ u
    strength, load, area = (m.ppf(stats.norm.cdf(zi)) for m, zi in zip(MARGINALS, z, strict=True))
    return int(strength * area - load < 150)


TASKS = {"a": [], "b": ["a"], "c": ["a"], "d": ["b", "c"], "e": ["c"], "f": ["d", "e"]}


@case([1] * 6, [5] * 6)
def project_critical_path(durations):
    finish = defaultdict(float)
    for duration, (task, needs) in zip(durations, TASKS.items(), strict=True):
        finish[task] = duration + max((finish[n] for n in needs), default=0)
    return max(finish.values())


@case([0.1] * 8, [2] * 8)
def two_server_queue(service):
    free, waiting = [0.0, 0.0], 0.0
    for i, s in enumerate(service):
        start = max(heapq.heappop(free), 0.4 * i)
        waiting += start - 0.4 * i
        heapq.heappush(free, start + s)
    return waiting


@case([0.5, 0], [2, 1])
def heat_equation_maximum(p):
    T = np.zeros((12, 12))
    T[0, :], T[:, -1] = 1, p[1]
    for _ in range(50):
        laplacian = T[2:, 1:-1] + T[:-2, 1:-1] + T[1:-1, 2:] + T[1:-1, :-2] - 4 * T[1:-1, 1:-1]
        T[1:-1, 1:-1] += 0.1 * p[0] * laplacian
    return T[6].max()


@case([10, 0.3], [60, 0.9])
def vaccination_scenario(p):
    day, efficacy = p
    y = np.empty((101, 2))
    y[0] = 0.99, 0.01
    for t in range(100):
        s, i = y[t]
        force = 0.3 * i * (1 - efficacy * (t >= day))
        y[t + 1] = [s - force * s, i + force * s - 0.1 * i]
    return np.argmax(y[:, 1]) + np.count_nonzero(y[:, 1] > 0.05)


# Statistics

X = np.linspace(0, 1, 30)
Y = 1 + 2 * X + 0.3 * rng.normal(size=30)
Y_MISSING = np.where(rng.random(30) < 0.2, np.nan, Y)


@case([0, 1, -2, 0.01], [2, 3, 0, 0.3])
def outlier_mixture(theta):
    b, m, log_sigma, fraction = theta
    if not (np.isfinite(theta).all() and 0.0 < fraction < 1.0):
        return -math.inf
    r = Y_MISSING - np.poly1d([m, b])(X)
    good = np.log1p(-fraction) + stats.norm.logpdf(r, scale=exp(log_sigma))
    return np.nansum(np.logaddexp(good, log(fraction) + stats.cauchy.logpdf(r)))


@case([-1] * 13, [1] * 13)
def small_network_loss(w):
    shapes, layers, offset = [(1, 4), (4,), (4, 1), (1,)], [], 0
    for shape in shapes:
        layers.append(w[offset : offset + np.prod(shape)].reshape(shape))
        offset += np.prod(shape)
    hidden = np.tanh(X.reshape(-1, 1) @ layers[0] + layers[1])
    return np.mean(((hidden @ layers[2] + layers[3]).flatten() - Y) ** 2)


ADJACENCY = np.eye(8, k=1) + np.eye(8, k=-1)


@case([0.1, 0.5], [0.9, 3])
def conditional_autoregression(theta):
    rho, tau = theta
    Q = tau * (np.diag(ADJACENCY.sum(1)) - rho * ADJACENCY)
    try:
        return stats.multivariate_normal(np.zeros(8), np.linalg.inv(Q)).logpdf(Y[:8])
    except np.linalg.LinAlgError:
        return -np.inf


@case([-1, 0.5], [1, 2])
def summary_statistic_distance(theta):
    simulated = theta[0] + theta[1] * Y**2
    q1, q3 = np.quantile(simulated, [0.25, 0.75])
    lag = np.corrcoef(simulated[:-1], simulated[1:])[0, 1]
    return math.dist([q3 - q1, stats.skew(simulated), lag], [1, 0, 0])


@case([0.1, 0.1], [0.9, 0.9])
def site_occupancy(theta):
    psi, p = theta
    loglik = []
    for detections in (Y * 2).astype(int) % 4:
        if detections:
            loglik.append(
                log(psi * special.comb(4, detections) * p**detections * (1 - p) ** (4 - detections))
            )
        else:
            loglik.append(log(psi * (1 - p) ** 4 + 1 - psi))
    return np.add.reduce(loglik)
