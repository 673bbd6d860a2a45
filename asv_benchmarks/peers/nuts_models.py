"""The models of `tests.support.posteriors` in NumPyro, and radon in PyMC for nutpie."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro import distributions as dist
from numpyro import sample
from numpyro.infer import MCMC, NUTS, init_to_value

from tests.support.posteriors import advance_populations, flatten_draws

numpyro.enable_x64()

CHAIN_COUNT = 4
_REAL = dist.ImproperUniform(dist.constraints.real, (), ())
_POSITIVE = dist.ImproperUniform(dist.constraints.positive, (), ())


def _sample_ordered_normals(name, scale, count):
    values = sample(name, dist.ImproperUniform(dist.constraints.ordered_vector, (), (count,)))
    numpyro.factor(f"{name}_prior", dist.Normal(0, scale).log_prob(values).sum())
    return values


def _model_eight_schools(data):
    z = sample("theta", dist.Normal().expand([8]))
    theta = sample("mu", dist.Normal(0, 5)) + sample("tau", dist.HalfCauchy(5)) * z
    sample("y", dist.Normal(theta, data["sigma"]), obs=data["y"])


def _model_earnings(data):
    mean = sample("intercept", _REAL) + sample("slope", _REAL) * data["height"]
    sample("y", dist.Normal(mean, sample("sigma", _POSITIVE)), obs=data["earn"])


def _model_sblrc(data):
    mean = data["X"] @ sample("beta", dist.Normal(0, 10).expand([5]))
    sample("y", dist.Normal(mean, sample("sigma", dist.HalfNormal(10))), obs=data["y"])


def _model_autoregression(data):
    lags = np.lib.stride_tricks.sliding_window_view(data["y"][:-1], 5)[:, ::-1].copy()
    alpha, beta = (
        sample("alpha", dist.Normal(0, 10)),
        sample("beta", dist.Normal(0, 10).expand([5])),
    )
    sigma = sample("sigma", dist.HalfCauchy(2.5))
    sample("y", dist.Normal(alpha + lags @ beta, sigma), obs=data["y"][5:])


def _model_garch(data):
    mu, omega = sample("mu", _REAL), sample("omega", _POSITIVE)
    weights = sample("weights", dist.Dirichlet(np.ones(3)))

    def update(sigma, y):
        return jnp.sqrt(omega + weights[0] * (y - mu) ** 2 + weights[1] * sigma**2), sigma

    sample("y", dist.Normal(mu, jax.lax.scan(update, 0.5, data["y"])[1]), obs=data["y"])


def _model_gaussian_process(data):
    rho, alpha = sample("rho", dist.Gamma(25, 4)), sample("alpha", dist.HalfNormal(2))
    kernel = alpha**2 * jnp.exp(-0.5 * (data["x"][:, None] - data["x"]) ** 2.0 / rho**2)
    covariance = kernel + sample("sigma", dist.HalfNormal()) * np.eye(len(kernel))
    sample("y", dist.MultivariateNormal(0, covariance), obs=data["y"])


def _model_radon(data):
    mu, tau = sample("mu", dist.Normal(0, 10)), sample("tau", dist.HalfNormal())
    alpha = sample("alpha", dist.Normal(mu, tau).expand([85]))
    mean = (
        alpha[data["county_idx"] - 1] + sample("beta", dist.Normal(0, 10)) * data["floor_measure"]
    )
    sample("y", dist.Normal(mean, sample("sigma", dist.HalfNormal())), obs=data["log_radon"])


def _model_logistic_regression(data):
    beta = sample("beta", dist.Normal(0, 2).expand([20]))
    logits = sample("intercept", dist.Normal(0, 5)) + data["x"] @ beta
    sample("y", dist.Bernoulli(logits=logits), obs=data["y"])


def _model_mixture(data):
    weights = dist.Categorical(sample("weights", dist.Dirichlet(np.ones(3))))
    mu = _sample_ordered_normals("mu", 3, 3)
    components = dist.Normal(mu, sample("sigma", dist.LogNormal(0, 0.5).expand([3])))
    sample("y", dist.MixtureSameFamily(weights, components), obs=data["y"])


def _model_hidden_markov(data):
    stay, mu = sample("stay", dist.Uniform().expand([2])), _sample_ordered_normals("mu", 5, 2)
    emissions = dist.Normal(mu, sample("sigma", dist.LogNormal())).log_prob(data["y"][:, None])
    log_stay, log_switch = jnp.log(stay), jnp.log1p(-stay)

    def update(forward, emission):
        return jnp.logaddexp(forward + log_stay, (forward + log_switch)[::-1]) + emission, None

    numpyro.factor("y", jax.nn.logsumexp(jax.lax.scan(update, emissions[0], emissions[1:])[0]))


def _model_predator_prey(data):
    rates = sample("rates", dist.LogNormal(np.log(data["typical_rates"]), 0.5))
    start = sample("start", dist.LogNormal(np.log(10), 1).expand([2]))

    def update(state, _):
        return (advance_populations(*state, rates),) * 2

    states = jnp.stack(jax.lax.scan(update, tuple(start), length=len(data["y"]))[1], axis=1)
    sample("y", dist.Normal(jnp.log(states), sample("sigma", dist.LogNormal())), obs=data["y"])


def _model_poisson_groups(data):
    effects = sample("tau", dist.HalfNormal()) * sample("z", dist.Normal().expand([1000]))
    mu, beta = sample("mu", dist.Normal(0, 5)), sample("beta", dist.Normal(0, 5))
    sample(
        "y", dist.Poisson(jnp.exp(mu + effects[data["group"]] + beta * data["x"])), obs=data["y"]
    )


MODELS = {
    "eight_schools_nc": _model_eight_schools,
    "earnings": _model_earnings,
    "sblrc": _model_sblrc,
    "arK": _model_autoregression,
    "garch11": _model_garch,
    "gp_regr": _model_gaussian_process,
    "radon": _model_radon,
    "logistic": _model_logistic_regression,
    "mixture": _model_mixture,
    "hmm": _model_hidden_markov,
    "ode": _model_predator_prey,
    "poisson_groups": _model_poisson_groups,
}


def _make_sampler(name, posterior, chain_count):
    # From its default random start, NumPyro can stay in a local mode of these two.
    values = {key: np.asarray(value) for key, value in posterior.initial.items()}
    options = {"init_strategy": init_to_value(values=values)} if name in ("ode", "mixture") else {}
    return MCMC(
        NUTS(lambda: MODELS[name](posterior.data), **options),
        num_warmup=1000,
        num_samples=1000,
        num_chains=chain_count,
        chain_method="sequential",
        progress_bar=False,
    )


def run_numpyro(name, posterior):
    """Run one chain as a user would, compilation included."""
    sampler = _make_sampler(name, posterior, 1)
    sampler.run(jax.random.key(0))
    return jax.block_until_ready(sampler.get_samples())


def compile_numpyro(name, posterior):
    """Return a function from a seed to draws of shape (chain, draw, d), which compiles nothing."""

    def run_chain(key):
        sampler = _make_sampler(name, posterior, 1)
        sampler.run(key)
        return sampler.get_samples()

    keys = [jax.random.key(0)]
    compiled = jax.jit(run_chain).lower(*keys).compile()

    def run_chains(seed):
        chains = [compiled(key) for key in jax.random.split(jax.random.key(seed), CHAIN_COUNT)]
        return flatten_draws({k: np.stack([c[k] for c in chains]) for k in posterior.initial})

    jax.random.split(*keys, CHAIN_COUNT)  # compiles
    return run_chains


def compile_nutpie_radon(posterior):
    import nutpie
    import pymc as pm

    data = posterior.data
    with pm.Model() as model:
        alpha = pm.Normal("alpha", pm.Normal("mu", 0, 10), pm.HalfNormal("tau"), shape=85)
        mean = alpha[data["county_idx"] - 1] + pm.Normal("beta", 0, 10) * data["floor_measure"]
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=data["log_radon"])
    compiled = nutpie.compile_pymc_model(model)

    def run_chains(seed):
        trace = nutpie.sample(compiled, chains=CHAIN_COUNT, cores=1, seed=seed, progress_bar=False)
        return flatten_draws({name: trace.posterior[name].values for name in posterior.initial})

    run_chains(0)
    return run_chains
