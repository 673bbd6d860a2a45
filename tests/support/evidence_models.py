"""Models that are hard for `smc`, with log evidences that do not come from fastmc.

The data in `posteriordb.json` are from posteriordb (Magnusson et al., 2025). Its flat priors are
replaced by wide proper ones. Building a model is slow, so the tables hold functions.
"""

import json
import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import integrate, special, stats

LOG_TAU = math.log(math.tau)


class Model(NamedTuple):
    log_likelihood: Callable
    prior: Any
    log_evidence: float
    vectorized: bool = False


def load_data(name):
    path = Path(__file__).parents[1] / "fixtures" / "posteriordb.json"
    return {key: np.array(value) for key, value in json.loads(path.read_text())[name].items()}


def integrate_log(compute_logs, low, high):
    """Return the log of the integral of ``exp(compute_logs)``, by Simpson's rule."""
    grid = np.linspace(low, high, 200_001)
    logs = compute_logs(grid)
    return logs.max() + math.log(integrate.simpson(np.exp(logs - logs.max()), x=grid))


def build_regression(design, response, coefficient_sd, scale_prior, scale_power=1.0):
    """A normal linear model. Its last parameter is ``noise_sd**scale_power``.

    Given that parameter, the coefficients integrate out in the design's singular vectors.
    """
    row_count, column_count = design.shape
    left, singular_values, right = np.linalg.svd(design, full_matrices=False)
    projection = left.T @ response
    residual_sum = np.sum((response - left @ projection) ** 2)
    factor = singular_values[:, None] * right
    variance_power = 2 / scale_power

    def log_likelihood(x):
        log_variance = variance_power * np.log(x[-1])
        squares = residual_sum + np.sum((factor @ x[:-1] - projection) ** 2)
        return -(row_count * (LOG_TAU + log_variance) + squares * np.exp(-log_variance)) / 2

    def compute_log_marginal(log_scale):
        variance = np.exp(variance_power * log_scale)
        sds = np.sqrt(variance[:, None] + (coefficient_sd * singular_values) ** 2)
        rest = (row_count - column_count) * np.log(math.tau * variance) + residual_sum / variance
        log_prior = scale_prior.logpdf(np.exp(log_scale)) + log_scale
        return stats.norm.logpdf(projection, 0, sds).sum(axis=1) - rest / 2 + log_prior

    center = math.log(residual_sum / (row_count - column_count)) / variance_power
    prior = [stats.norm(0, coefficient_sd)] * column_count + [scale_prior]
    return Model(log_likelihood, prior, integrate_log(compute_log_marginal, center - 6, center + 6))


def build_random_regression(row_count, column_count, scale_prior, scale_power=1.0, noise_sd=1.0):
    rng = np.random.default_rng(0)
    design = rng.normal(size=(row_count, column_count))
    response = design.sum(axis=1) + noise_sd * rng.normal(size=row_count)
    return build_regression(design, response, 10, scale_prior, scale_power)


def build_earnings():
    data = load_data("earnings")
    design = np.column_stack([np.ones(len(data["height"])), data["height"]])
    return build_regression(design, data["earn"], 1e7, stats.uniform(0, 1e7))


def build_sblrc():
    data = load_data("sblrc")
    return build_regression(data["X"], data["y"], 10, stats.halfnorm(0, 10))


def build_autoregression():
    windows = np.lib.stride_tricks.sliding_window_view(load_data("arK")["y"], 6)
    design = np.column_stack([np.ones(len(windows)), windows[:, -2::-1]])
    return build_regression(design, windows[:, -1], 10, stats.halfcauchy(0, 2.5))


def build_eight_schools():
    data = load_data("eight_schools")
    effects, sds = data["y"], data["sigma"]
    scale_prior = stats.halfcauchy(0, 5)

    def log_likelihood(x):
        return np.sum(stats.norm.logpdf(effects, x[8] + x[9] * x[:8], sds))

    def compute_log_marginal(log_scale):
        """The common mean integrates out by the Sherman-Morrison formula."""
        precisions = 1 / (sds**2 + np.exp(2 * log_scale)[:, None])
        gain = 1 + 25 * precisions.sum(axis=1)
        squares = precisions @ effects**2 - 25 * (precisions @ effects) ** 2 / gain
        log_determinant = np.log(gain) - np.log(precisions).sum(axis=1)
        log_prior = scale_prior.logpdf(np.exp(log_scale)) + log_scale
        return log_prior - (8 * LOG_TAU + log_determinant + squares) / 2

    prior = [stats.norm()] * 8 + [stats.norm(0, 5), scale_prior]
    return Model(log_likelihood, prior, integrate_log(compute_log_marginal, -25, 10))


def integrate_box(compute_logs, bounds, node_count):
    """Like `integrate_log`, by a product Gauss-Legendre rule. Points have shape (n, d)."""
    nodes, weights = special.roots_legendre(node_count)
    lows, highs = np.transpose(bounds)
    indices = np.indices([node_count] * len(bounds)).reshape(len(bounds), -1).T
    points = lows + (highs - lows) * (nodes[indices] + 1) / 2
    logs = np.concatenate([compute_logs(part) for part in np.array_split(points, node_count)])
    log_weights = np.log(weights[indices] * (highs - lows) / 2).sum(axis=1)
    return special.logsumexp(logs + log_weights)


def build_garch(node_count=32):
    data = load_data("garch11")
    returns, first_variance = data["y"], float(data["sigma1"]) ** 2

    def sum_log_densities(mean, constant, arch_coefficient, garch_coefficient):
        total = 0.0
        variance = first_variance
        for index in range(len(returns)):
            square = (returns[index] - mean) ** 2
            total = total - (LOG_TAU + np.log(variance) + square / variance) / 2
            variance = constant + arch_coefficient * square + garch_coefficient * variance
        return total

    def log_likelihood(x):
        return sum_log_densities(x[0], x[1], x[2], x[3]) if x[2] + x[3] < 1 else -math.inf

    def compute_log_posterior(points):
        """The last coordinate is the GARCH coefficient as a fraction of its range."""
        mean, constant, arch_coefficient, fraction = points.T
        log_prior = stats.norm.logpdf(mean, 0, 100) - math.log(100) + np.log1p(-arch_coefficient)
        return log_prior + sum_log_densities(
            mean, constant, arch_coefficient, fraction * (1 - arch_coefficient)
        )

    prior = [stats.norm(0, 100), stats.uniform(0, 100), stats.uniform(), stats.uniform()]
    bounds = [(4.3, 5.8), (0, 7), (0, 1), (0, 1)]
    return Model(log_likelihood, prior, integrate_box(compute_log_posterior, bounds, node_count))


def build_gaussian_process(node_count=40):
    data = load_data("gp_regr")
    values, squared_distances = data["y"], np.subtract.outer(data["x"], data["x"]) ** 2
    prior = [stats.gamma(25, scale=1 / 4), stats.halfnorm(0, 2), stats.halfnorm(0, 1)]

    def log_likelihood(points):
        """Eliminate one value after another, for all points at once."""
        length, amplitude, noise = points.T
        covariances = amplitude**2 * np.exp(squared_distances[..., None] / (-2 * length**2))
        covariances += noise * np.eye(len(values))[..., None]
        residuals = values[:, None]
        total = 0.0
        for _ in values:
            variance = covariances[0, 0]
            total -= (LOG_TAU + np.log(variance) + residuals[0] ** 2 / variance) / 2
            gains = covariances[1:, 0] / variance
            residuals = residuals[1:] - gains * residuals[0]
            covariances = covariances[1:, 1:] - gains[:, None] * covariances[0, 1:]
        return total

    def compute_log_posterior(points):
        log_priors = (part.logpdf(column) for part, column in zip(prior, points.T, strict=True))
        return log_likelihood(points) + sum(log_priors)

    bounds = [(1, 18), (0, 11), (0, 7)]
    log_evidence = integrate_box(compute_log_posterior, bounds, node_count)
    return Model(log_likelihood, prior, log_evidence, vectorized=True)


def build_zero_count(shape):
    """A Poisson count of 0, under a gamma prior of mean 1."""
    prior = stats.gamma(shape, scale=1 / shape)
    return Model(lambda rate: stats.poisson.logpmf(0, rate), prior, -shape * math.log1p(1 / shape))


def build_zero_count_and_means():
    """The rate is below the smallest float half of the time, and three means must mix meanwhile."""

    def log_likelihood(x):
        return -x[0] + np.sum(stats.norm.logpdf(1, x[1:], 0.01))

    rate = build_zero_count(0.001)
    log_evidence = rate.log_evidence + 3 * stats.norm.logpdf(1, 0, math.hypot(1, 0.01))
    return Model(log_likelihood, [rate.prior] + [stats.norm()] * 3, log_evidence)


def build_successes(shape, count):
    """Only successes, so that the posterior has a pole at 1."""
    log_evidence = special.betaln(shape + count, shape) - special.betaln(shape, shape)
    return Model(lambda p: count * np.log(p), stats.beta(shape, shape), log_evidence)


def build_tilt(slope):
    return Model(lambda x: slope * x, stats.norm(), slope**2 / 2)


def build_ball(dimension, height):
    """A likelihood of `height` in the unit ball and 1 outside, under a uniform prior."""
    log_height = math.log(height)
    volume = math.pi ** (dimension / 2) / math.gamma(dimension / 2 + 1)
    return Model(
        lambda x: log_height if np.sum(x * x) < 1 else 0.0,
        [stats.uniform(-3, 6)] * dimension,
        math.log1p((height - 1) * volume / 6**dimension),
    )


def build_singular_normal():
    prior = stats.multivariate_normal([0, 0], [[1, 1], [1, 1]], allow_singular=True)
    return Model(lambda x: -50 * (x[0] - 1) ** 2, prior, -math.log(101) / 2 - 50 / 101)


def build_dirichlet():
    counts = np.array([3.0, 5.0, 12.0])
    log_evidence = math.log(2) + special.gammaln(counts + 1).sum() - math.lgamma(23)
    return Model(lambda p: counts @ np.log(p), stats.dirichlet([1, 1, 1]), log_evidence)


COVERAGE_MODELS = {
    "eight_schools": build_eight_schools,
    "earnings": build_earnings,
    "sblrc": build_sblrc,
    "arK": build_autoregression,
    "garch11": build_garch,
    "gp_regr": build_gaussian_process,
    "regression": partial(build_random_regression, 100, 10, stats.halfnorm(0, 10)),
    "gamma_prior": partial(build_zero_count, 0.001),
    "tilt": partial(build_tilt, 0.01),
    "ball": partial(build_ball, 6, 1e6),
    "singular_normal": build_singular_normal,
    "dirichlet": build_dirichlet,
}
VARIANT_MODELS = {
    "precision": partial(build_random_regression, 50, 3, stats.gamma(0.001, scale=1000), -2, 0.003),
    "variance": partial(build_random_regression, 50, 3, stats.invgamma(0.001, scale=0.001), 2),
    "loguniform": partial(build_random_regression, 50, 3, stats.loguniform(1e-6, 1e6)),
    "gamma_prior_and_means": build_zero_count_and_means,
    "smaller_shape": partial(build_zero_count, 1e-5),
    "beta_prior": partial(build_successes, 0.01, 20),
    "tiny_tilt": partial(build_tilt, 1e-9),
    "low_ball": partial(build_ball, 4, 30),
}
