"""Implements the ``plot`` method of each result. No other module loads matplotlib."""

from __future__ import annotations

import importlib
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from fastmc._runtime.type_aliases import FloatArray

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Limits that keep a plot legible and fast to render.
_MAX_SERIES_COUNT = 6
_MAX_TRACE_POINTS = 2000
_MAX_RANK_POINTS = 200
_MIN_BIN_COUNT = 10
_MAX_BIN_COUNT = 120
_MAX_INTEGER_BIN_COUNT = 200
_TAIL_PROBABILITY = 0.001  # cut from each side of a histogram, so outliers do not set its range


def _prepare_axes(ax: Axes | None, title: str, xlabel: str, ylabel: str) -> Axes:
    """Label and return `ax`, or the axes of a new figure if it is None."""
    if ax is None:
        try:  # Python 3.12 and 3.14 ignore `__lazy_modules__`, and matplotlib is optional
            pyplot = importlib.import_module("matplotlib.pyplot")
        except ImportError as error:
            error.add_note("plots need matplotlib: install fastmc's 'plot' extra")
            raise
        ax = pyplot.subplots(layout="constrained")[1]
    ax.set(title=title, xlabel=xlabel, ylabel=ylabel)
    return ax


def _plot_histograms(
    ax: Axes, samples: FloatArray, weights: FloatArray | None, ess: float, name: str | None = None
) -> None:
    """Plot the marginal density of each coordinate. `weights` must sum to 1."""
    if not len(samples):
        return
    probabilities = [_TAIL_PROBABILITY, 1 - _TAIL_PROBABILITY]
    bin_count = int(np.clip(2 * ess ** (1 / 3), _MIN_BIN_COUNT, _MAX_BIN_COUNT))  # Rice's rule
    for j, x in enumerate(samples.reshape(len(samples), -1).T[:_MAX_SERIES_COUNT]):
        low, high = np.quantile(x, probabilities, weights=weights, method="inverted_cdf")
        has_unit_bins = high - low < _MAX_INTEGER_BIN_COUNT and (x == np.round(x)).all()
        bins = np.arange(low - 0.5, high + 1) if has_unit_bins else bin_count
        mass, edges = np.histogram(x, bins, (low, high), weights=weights)
        heights = mass / np.diff(edges) / (len(x) if weights is None else 1)
        label = (name or "samples") if samples.ndim == 1 else f"{name or 'x'}[{j}]"
        ax.stairs(heights, edges, fill=True, alpha=0.4, label=label)


def plot_rejection_result(
    ax: Axes | None, samples: FloatArray, rate: float, curves: Sequence[FloatArray] | None
) -> Axes:
    """Plot histograms, and `curves` ``(x, target, envelope)`` divided by the acceptance `rate`."""
    ax = _prepare_axes(ax, f"Accept-reject: {rate:.3g} of proposals accepted", "x", "density")
    _plot_histograms(ax, samples, None, len(samples))
    if curves is not None:
        x, target, envelope = curves
        ax.plot(x, target / rate, color="black", label="target")
        ax.plot(x, envelope / rate, "--", color="C3", label="envelope")
    ax.legend()
    return ax


def plot_weighted_sample(
    ax: Axes | None, samples: FloatArray, weights: FloatArray, ess: float, pareto_k: float
) -> Axes:
    """Plot weighted histograms, with an inset of the relative weights against their rank."""
    ax = _prepare_axes(ax, f"Weighted sample: ESS {ess:,.0f} of {len(weights):,}", "x", "density")
    _plot_histograms(ax, samples, weights, ess)
    ax.set_ylim(top=1.75 * ax.get_ylim()[1])  # leaves space for the inset
    ax.legend(loc="upper left")
    ranks = np.unique(np.geomspace(1, np.count_nonzero(weights), _MAX_RANK_POINTS).astype(int))
    inset = ax.inset_axes((0.64, 0.72, 0.33, 0.21))
    inset.loglog(ranks, np.sort(weights)[-ranks] * len(weights), ".", markersize=3)
    inset.set_ylim(bottom=max(0.1, inset.get_ylim()[0]))
    inset.set_title(f"weights: k = {pareto_k:.2f}", fontsize="small")
    inset.set_xlabel("rank", fontsize="small", labelpad=0)
    inset.set_ylabel("weight / mean", fontsize="small", labelpad=0)
    inset.tick_params(labelsize="x-small", which="both")
    return ax


def plot_simulation(ax: Axes | None, outputs: Mapping[str, FloatArray]) -> Axes:
    """Plot each output's histogram, or the distribution along a single trajectory output."""
    (name, samples), *others = outputs.items()
    if others or samples.shape[1] <= _MAX_SERIES_COUNT:
        ax = _prepare_axes(ax, f"Simulation: {len(samples):,} paths", "output", "density")
        for name, samples in list(outputs.items())[:_MAX_SERIES_COUNT]:
            _plot_histograms(
                ax,
                samples.squeeze(1) if samples.shape[1] == 1 else samples,
                None,
                len(samples),
                name,
            )
    else:
        ax = _prepare_axes(ax, f"Simulation: {len(samples):,} paths", "index", name)
        low, median, high = np.quantile(samples, [0.05, 0.5, 0.95], axis=0)
        ax.fill_between(np.arange(len(median)), low, high, alpha=0.25, lw=0, label="5% to 95%")
        ax.plot(samples[:_MAX_SERIES_COUNT].T, color="gray", lw=0.5)
        ax.plot(median, label="median")
    ax.legend()
    return ax


def plot_convergence(
    ax: Axes | None,
    counts: Sequence[int],
    values: Sequence[float | FloatArray],
    errors: Sequence[float | FloatArray],
) -> Axes:
    """Plot each output's estimate against the number of points, within two standard errors."""
    ax = _prepare_axes(ax, "Estimate, within two standard errors", "points", "value")
    means, standard_errors = (
        np.array(series).reshape(len(counts), -1).T[:_MAX_SERIES_COUNT]
        for series in (values, errors)
    )
    for j, (mean, margin) in enumerate(zip(means, 2 * standard_errors, strict=True)):
        ax.plot(counts, mean, color=f"C{j}", label=f"output {j}")
        ax.fill_between(counts, mean - margin, mean + margin, color=f"C{j}", alpha=0.25, lw=0)
        ax.errorbar(counts[-1], mean[-1], margin[-1], fmt="o", color=f"C{j}", capsize=3)
    ax.set_xscale("log")
    if len(means) > 1:
        ax.legend()
    return ax


def plot_distribution(
    ax: Axes | None, x: FloatArray, pdf: FloatArray, cdf: FloatArray, discrete: bool
) -> Axes:
    """Plot the density or probability mass function, and the CDF on a second y axis."""
    ax = _prepare_axes(ax, "Distribution", "x", "probability" if discrete else "density")
    cdf_ax = ax.twinx()
    cdf_ax.set(ylabel="CDF", ylim=(0, 1.02))
    pdf_artist = (
        ax.vlines(x, 0, pdf, lw=3, label="mass") if discrete else ax.plot(x, pdf, label="pdf")[0]
    )
    style = "steps-post" if discrete else "default"
    (cdf_artist,) = cdf_ax.plot(x, cdf, "--", color="C1", drawstyle=style, label="CDF")
    ax.set_ylim(bottom=0)
    cdf_ax.legend(handles=[pdf_artist, cdf_artist], loc="center left")
    return ax


def plot_traces(ax: Axes | None, samples: FloatArray, coordinate: int, r_hat: float) -> Axes:
    """Plot one coordinate of the first chains, from `samples` of shape (chain, draw, dimension)."""
    ax = _prepare_axes(ax, f"Chains: R-hat {r_hat:.3f}", "draw", f"x[{coordinate}]")
    draw_count = samples.shape[1]
    indices = np.arange(0, draw_count, math.ceil(draw_count / _MAX_TRACE_POINTS))
    for i, chain in enumerate(samples[:_MAX_SERIES_COUNT]):
        ax.plot(indices, chain[indices, coordinate], lw=0.6, alpha=0.7, label=f"chain {i}")
    ax.legend(ncols=3, loc="upper right", fontsize="small")
    return ax
