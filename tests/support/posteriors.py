"""Posteriors for `nuts`, in plain NumPy and SciPy: seven from posteriordb, and five simulated."""

import functools
import json
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import special, stats

FIXTURES = Path(__file__).parents[1] / "fixtures"
POSITIVE = (0, np.inf)


class Posterior(NamedTuple):
    log_density: Callable
    initial: dict
    support: dict
    data: dict
    get_quantities: Callable = dict  # from a dict of draws to those of the reference moments


@functools.cache
def load_data(name):
    """Return a model's stored data, and its reference `mean` and `sd`."""
    entries = {}
    for file_name in "posteriordb.json", "posteriordb_references.json", "simulated_references.json":
        entries |= json.loads((FIXTURES / file_name).read_text()).get(name, {})
    return {key: np.array(value) for key, value in entries.items()}


def flatten_draws(draws):
    """Convert a dict of arrays of shape (chain, draw, ...) to one of shape (chain, draw, d)."""
    return np.concatenate([np.reshape(x, (*x.shape[:2], -1)) for x in draws.values()], axis=2)


def make_eight_schools(is_centered):
    data = load_data("eight_schools")
    y, sigma = data["y"], data["sigma"]

    def log_density(p):
        mu, tau = p["mu"], p["tau"]
        if is_centered:
            theta = p["theta"]
            total = stats.norm.logpdf(theta, mu, tau).sum()
        else:
            theta = mu + tau * p["theta"]
            total = stats.norm.logpdf(p["theta"]).sum()
        total += stats.norm.logpdf(mu, 0, 5) + stats.halfcauchy.logpdf(tau, 0, 5)
        return total + stats.norm.logpdf(y, theta, sigma).sum()

    def center(p):
        return p | {"theta": p["mu"][..., None] + p["tau"][..., None] * p["theta"]}

    initial = {"theta": np.zeros(8), "mu": 0.0, "tau": 1.0}
    return Posterior(log_density, initial, {"tau": POSITIVE}, data, dict if is_centered else center)


def make_earnings():
    data = load_data("earnings")
    earn, height = data["earn"], data["height"]

    def log_density(p):
        return stats.norm.logpdf(earn, p["intercept"] + p["slope"] * height, p["sigma"]).sum()

    initial = {"intercept": 0.0, "slope": 0.0, "sigma": 1.0}
    return Posterior(log_density, initial, {"sigma": POSITIVE}, data)


def make_sblrc():
    data = load_data("sblrc")
    x, y = data["X"], data["y"]

    def log_density(p):
        prior = stats.norm.logpdf(p["beta"], 0, 10).sum() + stats.halfnorm.logpdf(p["sigma"], 0, 10)
        return prior + stats.norm.logpdf(y, x @ p["beta"], p["sigma"]).sum()

    return Posterior(log_density, {"beta": np.zeros(5), "sigma": 1.0}, {"sigma": POSITIVE}, data)


def make_autoregression():
    data = load_data("arK")
    y = data["y"]

    def log_density(p):
        total = stats.norm.logpdf(p["alpha"], 0, 10) + stats.norm.logpdf(p["beta"], 0, 10).sum()
        for t in range(5, len(y)):
            mean = p["alpha"] + np.dot(p["beta"], y[t - 5 : t][::-1])
            total += stats.norm.logpdf(y[t], mean, p["sigma"])
        return total + stats.halfcauchy.logpdf(p["sigma"], 0, 2.5)

    initial = {"alpha": 0.0, "beta": np.zeros(5), "sigma": 1.0}
    return Posterior(log_density, initial, {"sigma": POSITIVE}, data)


def make_garch():
    data = load_data("garch11")
    y = data["y"]

    def log_density(p):
        arch, garch = p["weights"][0], p["weights"][1]  # uniform, with a sum below 1
        sigma = np.empty(len(y))
        sigma[0] = 0.5
        for t in range(1, len(y)):
            shock = y[t - 1] - p["mu"]
            sigma[t] = np.sqrt(p["omega"] + arch * shock**2 + garch * sigma[t - 1] ** 2)
        return stats.norm.logpdf(y, p["mu"], sigma).sum()

    initial = {"mu": 0.0, "omega": 1.0, "weights": np.full(3, 1 / 3)}
    support = {"omega": POSITIVE, "weights": "simplex"}
    return Posterior(
        log_density, initial, support, data, lambda p: p | {"weights": p["weights"][..., :2]}
    )


def make_gaussian_process():
    data = load_data("gp_regr")
    y, square_distances = data["y"], (data["x"][:, None] - data["x"]) ** 2.0

    def log_density(p):
        kernel = p["alpha"] ** 2 * np.exp(-0.5 * square_distances / p["rho"] ** 2)
        root = np.linalg.cholesky(kernel + p["sigma"] * np.eye(len(y)))
        z = np.linalg.solve(root, y)
        prior = stats.gamma.logpdf(p["rho"], 25, scale=0.25) + stats.halfnorm.logpdf(p["sigma"])
        prior += stats.halfnorm.logpdf(p["alpha"], 0, 2)
        return prior - 0.5 * z @ z - np.log(np.diag(root)).sum()

    initial = {"rho": 1.0, "alpha": 1.0, "sigma": 1.0}
    return Posterior(log_density, initial, dict.fromkeys(initial, POSITIVE), data)


def make_radon():
    data = load_data("radon")
    y, floor, county = data["log_radon"], data["floor_measure"], data["county_idx"] - 1

    def log_density(p):
        total = stats.norm.logpdf(y, p["alpha"][county] + p["beta"] * floor, p["sigma"]).sum()
        total += stats.norm.logpdf(p["alpha"], p["mu"], p["tau"]).sum()
        total += stats.norm.logpdf(p["beta"], 0, 10) + stats.norm.logpdf(p["mu"], 0, 10)
        return total + stats.halfnorm.logpdf(p["tau"]) + stats.halfnorm.logpdf(p["sigma"])

    initial = {"alpha": np.zeros(85), "beta": 0.0, "mu": 0.0, "tau": 1.0, "sigma": 1.0}
    return Posterior(log_density, initial, {"tau": POSITIVE, "sigma": POSITIVE}, data)


def make_logistic_regression():
    """4,000 rows and 20 correlated predictors."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(4000, 20)) + 0.5 * rng.normal(size=(4000, 1))
    y = (rng.random(4000) < special.expit(x @ rng.normal(0, 0.4, 20))).astype(float)

    def log_density(p):
        logits = p["intercept"] + x @ p["beta"]
        prior = stats.norm.logpdf(p["beta"], 0, 2).sum() + stats.norm.logpdf(p["intercept"], 0, 5)
        return prior + np.sum(y * logits - np.logaddexp(0, logits))

    return Posterior(log_density, {"intercept": 0.0, "beta": np.zeros(20)}, {}, {"x": x, "y": y})


def make_mixture():
    """Three normal components and 600 observations."""
    rng = np.random.default_rng(0)
    y = np.concatenate([rng.normal(-3, 1, 200), rng.normal(0, 0.6, 150), rng.normal(3, 1, 250)])

    def log_density(p):
        terms = np.log(p["weights"]) + stats.norm.logpdf(y[:, None], p["mu"], p["sigma"])
        prior = stats.norm.logpdf(p["mu"], 0, 3).sum() + stats.lognorm.logpdf(p["sigma"], 0.5).sum()
        return prior + special.logsumexp(terms, axis=1).sum()

    initial = {"weights": np.full(3, 1 / 3), "mu": [-1.0, 0.0, 1.0], "sigma": np.ones(3)}
    support = {"weights": "simplex", "mu": "ordered", "sigma": POSITIVE}
    return Posterior(log_density, initial, support, {"y": y})


def make_hidden_markov_model():
    """Two states with normal emissions, marginalized over 300 steps by the forward algorithm."""
    rng = np.random.default_rng(0)
    y = rng.normal(3.0 * (np.cumsum(rng.random(300) < 0.15) % 2), 1.0)

    def log_density(p):
        stay, mu, sigma = p["stay"], p["mu"], p["sigma"]
        log_stay, log_switch = np.log(stay), np.log1p(-stay)
        forward = stats.norm.logpdf(y[0], mu, sigma)
        for t in range(1, len(y)):
            forward = np.logaddexp(forward + log_stay, (forward + log_switch)[::-1])
            forward = forward + stats.norm.logpdf(y[t], mu, sigma)
        prior = stats.norm.logpdf(mu, 0, 5).sum() + stats.lognorm.logpdf(sigma, 1)
        return prior + special.logsumexp(forward)

    initial = {"stay": [0.5, 0.5], "mu": [0.0, 1.0], "sigma": 1.0}
    support = {"stay": (0, 1), "mu": "ordered", "sigma": POSITIVE}
    return Posterior(log_density, initial, support, {"y": y})


def advance_populations(prey, predators, rates, step=0.25):
    """Take one Runge-Kutta step of the Lotka-Volterra equations."""

    def compute_slopes(u, v):
        return (rates[0] - rates[1] * v) * u, (rates[3] * u - rates[2]) * v

    a, b = compute_slopes(prey, predators)
    c, d = compute_slopes(prey + step / 2 * a, predators + step / 2 * b)
    e, f = compute_slopes(prey + step / 2 * c, predators + step / 2 * d)
    g, h = compute_slopes(prey + step * e, predators + step * f)
    return prey + step / 6 * (a + 2 * c + 2 * e + g), predators + step / 6 * (b + 2 * d + 2 * f + h)


def make_predator_prey_model():
    """An ODE that is observed with lognormal noise at each of 80 steps."""
    states = [(30.0, 5.0)]
    for _ in range(80):
        states.append(advance_populations(*states[-1], [0.55, 0.028, 0.8, 0.024]))
    y = np.random.default_rng(0).normal(np.log(states[1:]), 0.25)
    typical_rates = np.array([0.6, 0.03, 0.8, 0.03])

    def log_density(p):
        total = stats.lognorm.logpdf(p["rates"], 0.5, scale=typical_rates).sum()
        total += stats.lognorm.logpdf(p["start"], 1, scale=10).sum()
        prey, predators = p["start"][0], p["start"][1]
        for t in range(len(y)):
            prey, predators = advance_populations(prey, predators, p["rates"])
            total += stats.norm.logpdf(y[t, 0], np.log(prey), p["sigma"])
            total += stats.norm.logpdf(y[t, 1], np.log(predators), p["sigma"])
        return total + stats.lognorm.logpdf(p["sigma"], 1)

    initial = {"rates": typical_rates, "start": np.exp(y[0]), "sigma": 1.0}
    data = {"y": y, "typical_rates": typical_rates}
    return Posterior(log_density, initial, dict.fromkeys(initial, POSITIVE), data)


def make_poisson_groups():
    """A Poisson regression with a random effect for each of 1,000 groups of 4 observations."""
    rng = np.random.default_rng(0)
    group, x = np.repeat(np.arange(1000), 4), rng.normal(size=4000)
    y = rng.poisson(np.exp(1 + rng.normal(0, 0.7, 1000)[group] + 0.3 * x))

    def log_density(p):
        log_rates = p["mu"] + p["tau"] * p["z"][group] + p["beta"] * x
        total = stats.norm.logpdf(p["mu"], 0, 5) + stats.norm.logpdf(p["beta"], 0, 5)
        total += stats.norm.logpdf(p["z"]).sum() + stats.halfnorm.logpdf(p["tau"])
        return total + stats.poisson.logpmf(y, np.exp(log_rates)).sum()

    initial = {"z": np.zeros(1000), "mu": 0.0, "beta": 0.0, "tau": 1.0}
    return Posterior(log_density, initial, {"tau": POSITIVE}, {"group": group, "x": x, "y": y})


POSTERIORDB = {
    "eight_schools_nc": functools.partial(make_eight_schools, False),
    "earnings": make_earnings,
    "sblrc": make_sblrc,
    "arK": make_autoregression,
    "garch11": make_garch,
    "gp_regr": make_gaussian_process,
    "radon": make_radon,
}
SIMULATED = {
    "logistic": make_logistic_regression,
    "mixture": make_mixture,
    "hmm": make_hidden_markov_model,
    "ode": make_predator_prey_model,
    "poisson_groups": make_poisson_groups,
}
POSTERIORS = POSTERIORDB | SIMULATED
