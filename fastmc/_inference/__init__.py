"""Bayesian inference: Markov chain Monte Carlo (`mcmc`) and sequential Monte Carlo (`smc`)."""
