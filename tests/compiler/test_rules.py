"""Each rule for an array function has NumPy's or SciPy's shape, dtype and values."""

import bisect
import math
import re
import statistics

import numpy as np
import pytest
from scipy import integrate, linalg, signal, special, stats
from scipy.spatial import distance

from fastmc._compiler import OutputKind
from tests.compiler.oracle import compare_kernel, trace_to_kernel
from tests.compiler.programs import split_choices

_RNG = np.random.default_rng(0)
SPECIAL_VALUES = [0.0, 0.0, 1.0, -1.0, 2.0, 0.5, -2.5, 3.0, np.nan, np.inf, -np.inf]
POINTS = np.concatenate(
    [
        _RNG.normal(size=(30, 6)),
        _RNG.choice(SPECIAL_VALUES[:-3], (20, 6)),
        _RNG.choice(SPECIAL_VALUES, (20, 6)),
    ]
)
T, UNEVEN = np.linspace(-2, 2, 41), np.sort(_RNG.normal(size=41))
C, HILBERT, DESIGN = _RNG.normal(size=(3, 3)), linalg.hilbert(6), np.vander(np.arange(6.0), 2)
P, MODULES = np.polynomial, (bisect, distance, integrate, math, signal, special, statistics, stats)
NEW_ARRAY_PREFIXES = ("np.linalg.", "linalg.", "integrate.", "np.c", "np.diff", "np.t", "np.s")
DTYPE_CODES = {np.dtype(bool): 1, np.dtype(int): 2, np.dtype(float): 3}

# x has 6 elements and a is its first; u and v are its halves; M is a 2 by 3 matrix; y has 41
# elements; k is an integer from -7 to 7; S and K are positive definite, and G and H general.
OPERANDS = {
    "a": "x[0]",
    "u": "x[:3]",
    "v": "x[3:]",
    "M": "x.reshape(2, 3)",
    "y": "(x[0] * T + x[1] * UNEVEN**2 + x[2])",
    "k": "int(np.clip(np.nan_to_num(3 * x[5]), -7, 7))",
    "S": "(np.outer(x[:3], x[:3]) + np.eye(3) * abs(x[3]))",
    "G": "(np.outer(x[:3], x[3:]) + C * x[0])",
    "K": "(np.exp(-np.subtract.outer(T[:12], T[:12]) ** 2 * x[0] ** 2) + np.eye(12) / 99)",
    "H": "np.sin(np.outer(UNEVEN[:9], T[::5] + x[0]) * 9 + x[1])",
}
EXPRESSIONS = {
    "creation": """
        np.linspace(a, x[1], 7)|np.linspace(0, u, 4, endpoint=False)|np.logspace(-1, a, 5)
        np.linspace(0, a, 5, retstep=True)[1]|np.geomspace(1, abs(a), 5)|np.full(3, a, dtype=int)
        np.array(a, ndmin=2)|np.array(u, copy=None, ndmin=2)|np.size(M, 1)|np.ascontiguousarray(a)
    """,
    "rearranging": """
        np.diag(u, 1)|np.diag(G)|np.triu(G, 1)|np.tril(G > 0)|np.block([[G, G], [M, -M]])
        np.pad(u, (1, 2), constant_values=a)|np.pad(M, 1, "edge")|np.insert(u, 1, a)|np.r_[a, 1, v]
        np.c_[u, v]|np.append(M, [u], axis=0)|np.split(x, [1, 4])[1]|np.meshgrid(u, x)[1]
        np.atleast_2d(a)|np.atleast_1d(a, u)[1]|np.broadcast_arrays(u, M)[0]|np.rot90(M)|M.mT
        np.take(M, [2, 0], axis=1)|np.choose(abs(k) % 3, [a, 2, x[1]])|np.concatenate([y, u, [1]])
        linalg.toeplitz(u)|linalg.block_diag(M, a)|G[np.triu_indices_from(G, 1)]|np.stack([u, v], 1)
        np.take_along_axis(G, np.argmax(G, 1, keepdims=True), 1)|G[1:, np.argsort(u)]
        np.hstack([y, T, y > 0, a, -y])
    """,
    "elementwise": """
        np.isclose(u, v, atol=1)|np.allclose(u, 0, atol=1)|np.array_equal(u > 0, v > 0)
        np.modf(u)[0]|np.divide(u, v, out=np.zeros_like(u), where=v != 0)
        np.add(u > 0, 1, dtype=float)|1 << abs(k)|k >> 1|(k >> 1) & 3|round(float(a), 2)
        math.isclose(a, x[1], abs_tol=0.5)|math.comb(abs(k), 3)|math.modf(a)[0]
        sorted([a, 0.5, x[1], x[2]], reverse=True)|np.angle(u)|statistics.NormalDist(a, 2).cdf(1)
        statistics.NormalDist().inv_cdf(abs(a) / 2)
    """,
    "reductions": """
        M.sum(1, keepdims=True)|np.sum(x, where=x > 0)|np.max(x, initial=1, where=x < 2)
        (x > 0).sum(dtype=float)|np.nansum(M, 0)|np.nanmean(x)|np.nanmax(x)|np.nanstd(x, ddof=1)
        np.ptp(M, 1)|np.average(M, 1, abs(u))|np.logical_and.reduce(M > 0)|np.minimum.outer(u, v)
        np.linalg.norm(M, "fro")|np.linalg.norm(M, 1)|np.linalg.norm(M, axis=1, keepdims=True)
        special.softmax(M, axis=1)|special.logsumexp(M, 0, keepdims=True)|np.cov(u, v)|np.cov(y)
        np.corrcoef(y, T)|distance.squareform(distance.pdist(M.T))|distance.cdist(M, C, "cityblock")
        np.argmax(x)|np.argmin(M, 1)|M.argmax()|np.argmin(abs(T - a))|np.mean(x, where=x > 0)
    """,
    "searching": """
        np.searchsorted(T, x)|np.searchsorted(T, x, "right")|np.searchsorted(UNEVEN, x)
        np.searchsorted(np.logspace(-2, 2, 41), x)|np.searchsorted(T * abs(a), v)|np.isin(u, [0, 2])
        np.digitize(x, [2, 1, 0])|bisect.bisect([0, 1, 2], a)|np.interp(x, T, UNEVEN, left=9)
        np.interp(v, T * abs(a) + x[1], y)|np.interp(T, [0, 1], x[:2])|np.interp(a, UNEVEN, y)
    """,
    "polynomials": """
        np.polyval(u, v)|P.polynomial.polyval(a, u)|P.legendre.legval(T, u)|np.poly1d(u)(T)
        P.chebyshev.chebval(u, [1, 2, 3])|P.Chebyshev([1, 2, 3], [0, 5])(u)|P.Polynomial(u)(2)
        np.polyder(x, 2)|np.vander(u)|np.polyfit(T, y, 2)|np.poly1d([1, 2])(a)
    """,
    "products": """
        np.einsum("i,ij,j", u, C, v)|np.einsum("ii", G)|np.einsum("ij->ji", M)|np.cross(M, u)
        np.einsum("...j,kj->k...", M, G)|np.einsum("ij,ij->i", M, M)|np.einsum("i,j", u, x)
        np.einsum("ii->i", G)|np.tensordot(M, G, 1)|np.tensordot(G, C)|np.kron(M, u)|np.inner(M, G)
        np.convolve(y, u)|np.convolve(x[:4], x, "same")|np.correlate(x[:4], x, "same")|np.vdot(M, x)
        np.correlate(x, x[:4], "same")|np.linalg.matrix_power(G, 5)|np.linalg.multi_dot([M, G, u])
        np.vecdot(M, u)
    """,
    "linear_maps": """
        np.diff(M, 2)|np.diff(M, axis=0, prepend=0)|np.gradient(y + T, T**3)|np.gradient(x, 0.5)
        np.trapezoid(M, axis=0)|integrate.trapezoid(y, T * a)|integrate.simpson(y, x=UNEVEN)
        integrate.simpson(y, dx=a)|integrate.simpson(y, x=T * a)
        integrate.simpson(x, x=T[:6] ** 2 * a)|integrate.cumulative_trapezoid(y, T, initial=0)
        abs(np.fft.rfft(y))|np.fft.ifft(x + 1j).imag
        integrate.fixed_quad(lambda t: np.cos(t * a), 0, x[1], n=9)[0]
    """,
    "scans": """
        np.cumsum(M, 1)|np.cumsum(y)|np.cumprod(M, 0)|np.maximum.accumulate(y)|np.cumsum(x > 0)
        np.logaddexp.accumulate(u)|np.logical_or.accumulate(x > 1)|np.sort(x)|np.sort(y)
        np.argsort(x)|np.sort(M, 0)|np.argsort(M, kind="stable")|np.argsort(y)|np.median(x)
        np.median(M, 1)|np.percentile(y, [5, 50])|np.quantile(x, 0.3)
        np.quantile(UNEVEN, abs(a) / 2)|np.sort(x > 0)
    """,
    "selections": """
        x[x > 0].sum()|y[y < a].mean()|x[x > 0].max()|np.var(y[T > a], ddof=1)|len(x[x > 0])
        np.prod(x[x < 1])|M[M > 0].size|G[u > 0].sum(0)|np.sum(G[u > 0] @ v)|G[u > 0, 1].sum()
        x[x > 0][0]|x[x > -1][-2]|np.where(y > 0)[0][-1]|np.flatnonzero(x < 0).sum()
        0.5 + sum(x[x > 0])|x[x > 0] @ x[x > 0]|(x[x > -9] * x[::-1][x < 9]).sum()
        np.cumsum(x[x > -1])[-1]|T[:k].sum()|np.argwhere(M > 0).sum(0)|np.compress(u > 0, v).sum()
        put(G, (slice(None), u > 0), 0)|put(x + 0j, x > 0, (x * 1j)[x > 0]).imag
        np.sqrt(np.arange(k)).sum()|np.arange(-2, k).max()|y[k:].min()|x[k:].mean()|x[k::-2].sum()
        x[1:k][::-1] @ T[2 : 1 + k % 6] if k % 6 else 0.0|x[-k:k].size|np.median(y[y > a])
        np.sort(x[x > -1])[1]|np.trapezoid(y[T > a], T[T > a])|np.argmax(x[x < 1])
        np.diff(x[x < 1]).sum()|y[np.where(T > a)].sum()|x[np.nonzero(u > 0)[0] + 1].sum()
        G[np.where(G > 0)].sum()|abs(np.exp(1j * x[x > 0]).sum())
        np.interp(x[x > 0], T, UNEVEN).sum()
        np.piecewise(x, [x < 0, x > 1], [np.negative, 2, lambda t: t**2])|max(x[x < 1])
        stats.norm(a).logpdf(T[T > x[1]]).sum()|x[x > 0][x[x > 0] < 1].sum()|(x > 1)[x > -1].max()
        put(x * 1, x > 0, np.log(x[x > 0]))|put(G, u > 0, v)|put(y, slice(k, None), a)
        put(x * 1, slice(None, abs(k) % 6), -x[6 - abs(k) % 6 :])|put(M * 1, np.where(M < 0), 7)
        put(x > 0, x < -1, 0.5)|put(x * 1, x > -9, T[:6])|put(G, (u > 0, 1), v[u > 0])
    """,
    "callbacks": """
        np.apply_along_axis(np.cumsum, 0, M)|np.apply_along_axis(lambda row: row @ u, 1, C)
        np.fromiter((t * t for t in x), float)|np.fromfunction(lambda i, j: a * i + j, (2, 3))
        sum(M[i] * i[1] for i in np.ndindex(2, 3))|sum(t * i[0] for i, t in np.ndenumerate(M))
        np.vectorize(lambda t: 0 if t < 0 else t, otypes=[float])(x)|sum(M.T.flat) + M.T.flat[1]
        np.vectorize(lambda t: int(t > a))(T)|0.5 + sum(t for t in T if t > a)
        0.5 + sum(t for t in T[T > a])|np.mean([t for t in T if t > a - 2])
    """,
    "counting": """
        np.bincount([0, 2, 2, 1, 0, 2], x)|np.bincount(x > 0, minlength=3)
        np.histogram(x, T[::8])[0]|np.histogram(y, 4, (-1, 1), weights=T)[0]
        add_at(y, [1, 1, 40], u)|add_at(x * 1, k % 6, a)
    """,
    "host_calls": """
        np.linalg.svd(M).S|np.linalg.norm(G, 2)|np.percentile(x, 30, method="nearest")
        np.linalg.eigh(S + 1j * np.tril(G, -1))[0]|np.unwrap(y * 3)|np.argpartition(x, 0)[0]
        np.linalg.matrix_rank(M)|signal.lfilter([1, a], [1, 0.5], y)|np.linalg.lstsq(M.T, v)[0]
        np.fft.irfft(u + 1j * v)
    """,
    "linear_algebra": """
        np.linalg.solve(G, u)|np.linalg.inv(G)|np.linalg.solve(np.linalg.cholesky(K).T, y[:12])
        np.linalg.inv(np.tril(G))|np.linalg.det(G)|np.linalg.cholesky(S)|np.linalg.det(H)
        np.linalg.slogdet(G).sign|np.linalg.slogdet(K)[1]|np.linalg.solve(C, M.T)|linalg.cholesky(K)
        np.linalg.solve(H, y[:9])|linalg.cho_solve(linalg.cho_factor(K), y[:12])
        linalg.cho_factor(S)[0]|linalg.solve_triangular(G, u, "T", True)
        linalg.solve(S, u, assume_a="pos")|linalg.expm(G)|np.linalg.det(np.stack([G, S]))
        np.linalg.lstsq(DESIGN, x)[0]|np.linalg.eigvalsh(G)
        linalg.lu_solve(linalg.lu_factor(H), y[:9])|linalg.lu_solve(linalg.lu_factor(C), M.T)
        np.linalg.eigvalsh(K)|np.linalg.solve(G + 1j * S, u).imag|linalg.expm(1j * S).real
        np.linalg.solve(HILBERT, x) / 1e7
    """,
}


def put(array, key, value):
    array[key] = value
    return array


def add_at(array, indices, values):
    np.add.at(array, indices, values)
    return array


def define_expression(expression):
    names = re.findall(r"\w+", expression)
    lines = [f"{name} = {operand}; " for name, operand in OPERANDS.items() if name in names]
    namespace = dict(globals())
    exec(f"def compute(x): {''.join(lines)}return {expression}", namespace)
    return namespace["compute"]


def make_function(expression):
    """Return a function that gives the dtype, the shape and the elements of `expression`."""
    compute = define_expression(expression)

    def describe_result(x):
        result = np.asarray(compute(x))
        if expression.startswith(NEW_ARRAY_PREFIXES):
            result[...] = result  # it must be writable
        values = np.nan_to_num(result.ravel() * 1.0, nan=0.1, posinf=0.2, neginf=0.3)
        return np.concatenate([[DTYPE_CODES[result.dtype], *result.shape], values])

    return describe_result


def list_cases():
    for group, text in EXPRESSIONS.items():
        for index, expression in enumerate(split_choices(text)):
            marks = () if index % 6 == 0 else pytest.mark.long
            yield pytest.param(expression, marks=marks, id=f"{group}-{expression}")


@pytest.mark.parametrize("expression", list(list_cases()))
def test_a_rule_matches_its_function(expression):
    function = make_function(expression)
    kernel = trace_to_kernel(function, (6,))
    assert bool(kernel.trace.host_functions) == (expression in EXPRESSIONS["host_calls"])
    assert compare_kernel(kernel, function, POINTS, expression, rtol=1e-8) >= 20


@pytest.mark.parametrize(
    "expression",
    [
        "np.linalg.solve(np.linalg.cholesky(K), y[:12])",
        *(
            pytest.param(expression, marks=pytest.mark.long)
            for expression in split_choices(
                """
                np.linalg.solve(H, y[:9])|np.linalg.slogdet(G)[1]|linalg.expm(G)|np.sort(y) * T
                sum(np.linalg.cholesky(K + t * t * np.eye(12))[5] for t in T[:5])|np.cumprod(y / 9)
                np.linalg.eigvalsh(S + G * G.T)|np.log(x[x > 0]).sum()|abs(np.sqrt(u + 1j * v) - 1)
                np.interp(v, T * abs(a), y)|np.linalg.svd(M).S|y[: abs(k)].sum()
                """
            )
        ),
    ],
)
def test_a_gradient_matches_central_differences(expression):
    compute, points, step = define_expression(expression), POINTS[:8], 1e-6

    def function(x):
        return np.sum(np.arctan(compute(x)))

    kernel = trace_to_kernel(function, (6,), OutputKind.LOG_DENSITY, gradient_size=6)
    expected = [
        [(function(x + shift) - function(x - shift)) / (2 * step) for shift in step * np.eye(6)]
        for x in points
    ]
    np.testing.assert_allclose(
        kernel.evaluate_without_fallback(points)[:, 1:], expected, 1e-4, 1e-6
    )
