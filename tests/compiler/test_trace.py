"""Common programming styles compile, and the compiled code matches Python."""

import collections
import dataclasses
import functools
import math
from math import exp, pi, sqrt

import numba
import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats

from tests.compiler.oracle import check_evaluator, make_points

rng = np.random.default_rng(1)
DATA = rng.normal(1, 2, 3000)
LIST = DATA.tolist()
LARGE_DATA = rng.normal(size=10**5)
COUNTS = rng.poisson(3, 50)
MU = np.array([0.5, -1.0, 2.0])
A = rng.normal(size=(3, 3))
DESIGN, LABELS = rng.normal(size=(500, 3)), rng.random(500) < 0.4
TABLE = rng.random(7)
KNOTS = np.sort(rng.uniform(-2, 2, 20))
SETTINGS = {"scale": 2.0, "kernel": math.cos, "parts": [(0.3, 1.0), (0.7, -1.0)]}
FRAME = pd.DataFrame({"t": DATA[:40], "y": DATA[40:80]})
Pair = collections.namedtuple("Pair", "low high")


def huber(r, k=1.0):
    if abs(r) < k:
        return r * r / 2
    return k * (abs(r) - k / 2)


def piecewise_linear(x):
    for k in range(-3, 3):
        if k <= x < k + 1:
            return k * x
    return 0


def import_locally(x):
    import math as m
    from math import cos

    return m.exp(cos(x))


def use_array_idioms(x):
    x = np.asarray(x, dtype=float)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(x > 0, np.log(x) * np.sqrt(x), 0.0)


def assign_by_mask(x):
    x = np.atleast_1d(x)
    y = np.exp(-x)
    y[x < 0] = 0
    return y[0]


def check_type(x):
    if isinstance(x, float) and np.isscalar(x) and np.ndim(x) == 0 and type(x) is float:
        return float(x) + 1
    return -1.0


def catch_errors(x):
    try:
        return math.log(x) + math.exp(400 * x) * 0
    except ValueError:
        return -7.0
    except OverflowError:
        return 7.0


@dataclasses.dataclass
class Base:
    mu: float
    sigma: float = 2.0

    @property
    def constant(self):
        return 1 / math.sqrt(2 * math.pi) / self.sigma

    @staticmethod
    def kernel(z):
        return math.exp(-z * z / 2)

    def __call__(self, x):
        return self.constant * self.kernel((x - self.mu) / self.sigma)


class Child(Base):
    def __call__(self, x):
        return super().__call__(x) + math.sin(x)


def double_result(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return 2 * function(*args, **kwargs)

    return wrapper


@numba.njit
def jitted_density(x):
    return math.exp(-x * x) if x > 0 else 0.0


def hermite(n, x):
    return 1.0 if n == 0 else x if n == 1 else x * hermite(n - 1, x) - (n - 1) * hermite(n - 2, x)


def loop_over_data(x):
    total = 0
    for y in LIST:
        total += math.log(1 + (y - x) ** 2)
    return total


def loop_with_branches(x):
    total, count = 0.0, 0
    for i, (y, z) in enumerate(zip(DATA, LIST, strict=True)):
        if y < x:
            continue
        if i > 2000 + 100 * x:
            break
        total += huber(y - x) * z
        count += 1
    return total / (count + 1)


def sum_exp_series(x):
    term, total, k = 1.0, 1.0, 0
    while abs(term) > 1e-17:
        k += 1
        term *= x / k
        total += term
    return total


def count_doublings(x):
    if x <= 0:  # the loop below would never end for these points
        return -1
    n = 0
    while x < 1e6:
        x *= 2
        n += 1
    return n


def count_collatz_steps(x):
    n, steps = int(abs(x) * 100) + 1, 0
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps


def newton_sqrt(x):
    root = 1.0
    while True:
        next_root = (root + (x * x + 1) / root) / 2
        if abs(next_root - root) < 1e-12:
            return next_root
        root = next_root


def append_in_loop(x):
    terms = []
    for y in DATA:
        terms.append(math.exp(-abs(x - y)))
    return np.mean(terms)


def run_recurrence(x):
    level, total = 0.0, 0.0
    for t in range(1, len(DATA)):
        level = 0.3 * x * level + DATA[t - 1]
        total -= (DATA[t] - level) ** 2
    return total


def run_nested_loops(x):
    total = 0.0
    for i in range(60):
        for j in range(i):
            total += math.cos(i * x + j) / (1 + i)
    return total


def append_if_positive(out, x):
    if x > 0:
        out.append(x)


def mutate_local_list(x):
    out = [1.0]
    append_if_positive(out, x)
    return sum(out) + len(out)


ONE_DIMENSION = {
    "from math": lambda x: exp(-(x**2) / 2) / sqrt(2 * pi),
    "constant": lambda x: 3,
    "indicator": lambda x: -1 < x <= 2,
    "builtins": lambda x: max(x, 0) + min([x, 1, -x]) + abs(x) + round(x) + int(x) + pow(x, 3),
    "integers": lambda x: [x // 0.7, x % -0.7, math.floor(x) % 2, int(x) // 2, 2 ** int(x)],
    "booleans": lambda x: [(x > 0) + (x > 1), np.less(0, x) + (x > 1), (x > 0) & (x < 1)],
    "and, or": lambda x: (x > 1 and x) or (not x < -1 and 2.0) or 3,
    "powers": lambda x: [x**3, x**-2, abs(x) ** 0.5, abs(x) ** 1.7, 2**x, x**0, abs(x) ** x],
    "helper": lambda x: sum(huber(x - k, k=0.5) for k in range(10)),
    "containers": lambda x: SETTINGS["kernel"](sum(w * x + m for w, m in SETTINGS["parts"])),
    "named tuple": lambda x: Pair(x, x + 1).high,
    "callable object": Child(1.0),
    "bound method": Base(1.0).__call__,
    "decorated": double_result(huber),
    "partial": functools.partial(huber, k=2),
    "ufunc": special.erf,
    "builtin": math.sin,
    "njit": jitted_density,
    "np.vectorize": np.vectorize(huber),
    "np.poly1d": np.poly1d([1, -2, 3]),
    "recursion": lambda x: hermite(5, x),
    "constant by quad": lambda x: x / integrate.quad(lambda t: math.exp(-t), 0, 1)[0],
    "likelihood": lambda x: -np.sum((LARGE_DATA - x) ** 2),
    "integer data": lambda x: (COUNTS * x - np.exp(x) - special.gammaln(COUNTS + 1)).sum(),
    "pandas": lambda x: ((FRAME["y"] - x * FRAME.t) ** 2).sum(),
    "mixture": lambda x: special.logsumexp(-((np.asarray(x)[..., None] - MU) ** 2), axis=-1),
    "look-up": lambda x: TABLE[int(x)] + [1, 5, 2, 7][math.floor(x)] + LIST[int(x * 100)],
    "interp": lambda x: [np.interp(x, KNOTS, DATA[:20]), TABLE[np.searchsorted(KNOTS[::4], x)]],
    "piecewise": lambda x: np.piecewise(x, [x < 0, x > 1], [lambda t: -t, 5, np.sin]),
    "clip": lambda x: np.clip(x, -1, 1) + np.select([x < 0, x < 1], [x, 2], 7) + np.round(x, 1),
    "moments": lambda x: x ** np.arange(30),
    "generator": lambda x: sum(math.log(1 + (y - x) ** 2) for y in LIST),
    "branching generator": lambda x: sum(y if y < x else x * x for y in LIST[:500]),
    "comprehension": lambda x: max([math.sin(x * y) for y in DATA]),
    "variable range": lambda x: sum_to(int(10 * x)),
} | {
    function.__name__: function
    for function in (
        *(
            piecewise_linear,
            import_locally,
            use_array_idioms,
            assign_by_mask,
            check_type,
            catch_errors,
        ),
        *(
            loop_over_data,
            loop_with_branches,
            sum_exp_series,
            count_doublings,
            count_collatz_steps,
            newton_sqrt,
            append_in_loop,
            run_recurrence,
        ),
        *(run_nested_loops, mutate_local_list),
    )
}


def sum_to(n):
    total = 0
    for k in range(n):
        total += k * k
    return total


@pytest.mark.parametrize("style", ONE_DIMENSION)
def test_scalar_function_compiles(style):
    check_evaluator(ONE_DIMENSION[style], make_points(count=41), rtol=1e-10)


def unpack_point(x):
    a, b, *rest = x
    if b <= 0 or any(x > 2.5):
        return 0.0
    return a * b + rest[-1] * len(x)


def update_in_place(x):
    x -= MU
    x[0] = 2
    return x.dot(x)


def fill_array(x):
    out = np.zeros(3)
    for i in range(3):
        out[i] = x[i] * x[i - 1]
    return out


def logistic_log_likelihood(beta):
    eta = DESIGN @ beta
    return np.sum(LABELS * eta - np.logaddexp(0, eta))


SEVERAL_DIMENSIONS = {
    "indexing": lambda x: x[0] * x[-1] + x[1:].sum() + x[[0, 2]].prod() + x[::-1][0],
    "squares": lambda x: ((x - MU) ** 2).sum(),
    "quadratic form": lambda x: [x @ A @ x, np.dot(x, np.dot(A, x)), x.T @ np.linalg.solve(A, x)],
    "method of an array": lambda x: A.dot(x),
    "norms": lambda x: [np.linalg.norm(x), np.linalg.norm(x, 1), np.linalg.norm(x, np.inf)],
    "statistics": lambda x: np.array([x.mean(), np.var(x), x.std(ddof=1), max(x), sum(x)]),
    "predicates": lambda x: np.all(x > -2) + 2 * np.any(x > 2) + 4 * (x > 0).sum(),
    "identity": lambda x: x,
    "totals": lambda x: np.trapezoid(np.exp(x[0] * KNOTS), KNOTS) + np.trace(np.outer(x, MU)),
    "groups": lambda x: ((DATA[:50] - x[COUNTS % 3]) ** 2).sum(),
    "outer": lambda x: (np.outer(x, x) @ A).ravel(),
    "concatenation": lambda x: np.concatenate([x, np.cumsum(x), [1.0], np.diff(x), x[0] * KNOTS]),
    "axes": lambda x: np.exp(-((DESIGN - x) ** 2).sum(axis=1)).mean(),
    "layers": lambda x: np.tanh(A @ np.tanh(A @ x + MU)).max(),
    "index from x": lambda x: x[int(x[0] > 0)] + A[int(x[1] > 0), 2],
    "comprehension": lambda x: math.prod(math.cos(v) for v in x),
    **{
        function.__name__: function
        for function in (unpack_point, update_in_place, fill_array, logistic_log_likelihood)
    },
}


@pytest.mark.parametrize("style", SEVERAL_DIMENSIONS)
def test_vector_function_compiles(style):
    check_evaluator(SEVERAL_DIMENSIONS[style], make_points(dimension=3, count=41))


def rosenbrock(x):
    total = 0
    for i in range(len(x) - 1):
        if abs(x[i]) > 2.99:
            return -1.0
        total += 100 * (x[i + 1] - x[i] ** 2) ** 2 + (1 - x[i]) ** 2
    return total


LARGE_MATRIX = rng.normal(size=(100, 100))


@pytest.mark.parametrize(
    "function",
    [
        rosenbrock,
        lambda x: x @ LARGE_MATRIX @ x,
        lambda x: sum(math.cos(v) * math.exp(v) for v in x),
        lambda x: stats.norm.logpdf(x[1:], x[:-1]).sum(),
    ],
)
def test_function_of_100_dimensions_compiles(function):
    check_evaluator(function, make_points(dimension=100, count=41))


@pytest.mark.parametrize(
    "names",
    [
        "exp exp2 expm1 log log2 log10 log1p sqrt cbrt sin cos tan arcsin arccos arctan",
        "sinh cosh tanh arcsinh arctanh sinc sign square reciprocal floor ceil rint fabs radians",
        "special.erf special.erfc special.erfcx special.erfinv special.erfcinv special.ndtr "
        "special.log_ndtr special.ndtri special.gamma special.gammaln special.digamma",
        "special.expit special.log_expit special.logit special.i0 special.i0e special.i1 "
        "special.i1e special.entr special.exprel special.loggamma special.factorial",
        "math.exp math.log math.sqrt math.lgamma math.gamma math.erf math.asin math.atan "
        "math.atanh math.log1p math.tanh math.degrees math.ceil math.isnan math.hypot",
    ],
)
def test_library_functions_of_one_argument(names):
    functions = [eval(name if "." in name else f"np.{name}") for name in names.split()]
    check_evaluator(
        lambda x: [function(x) for function in functions], make_points(0.01, 0.99, count=41)
    )


def test_library_functions_of_two_arguments():
    functions = [np.hypot, np.arctan2, np.logaddexp, np.fmax, np.minimum, np.heaviside, np.fmod]
    functions += [special.beta, special.betaln, special.xlogy, special.xlog1py, special.gammainc]
    functions += [special.gammaincc, math.log, math.pow, math.atan2, math.copysign]
    check_evaluator(
        lambda x: [function(x[0], x[1]) for function in functions],
        make_points(0.1, 5, dimension=2, count=41),
    )


def generate_program(rng):
    """Return the source of a function made of random arithmetic, branches and loops."""

    def generate_expression(depth=2):
        if depth == 0:
            return rng.choice(["x", "a", "b", "n", "0.7", "2", "TABLE[n % 7]"])
        templates = [
            "({} + {})",
            "({} - 0.3 * {})",
            "math.sin({} * {})",
            "max({}, {})",
            "huber({}, {})",
        ]
        templates += ["({} if a < x else {})", "({} / (1 + abs({})))", "(({} > 0) + {})"]
        return rng.choice(templates).format(
            generate_expression(depth - 1), generate_expression(rng.integers(depth))
        )

    def generate_block(depth, is_in_loop):
        simple = [
            f"a = math.tanh({generate_expression()})",
            f"b = math.atan({generate_expression()})",
            "n += 1",
            "a, b = b, a",
        ]
        lines = []
        for kind in rng.integers(0, 5 if depth else 2, 2):
            if kind < 2:
                lines.append(rng.choice(simple))
                continue
            headers = {
                2: [f"if {generate_expression(1)} < x:"],
                3: ["for y in LIST[:40]:", "    b = 0.5 * b + y"],
                4: [f"k{depth} = 0", f"while k{depth} < 3 * x:", f"    k{depth} += 1"],
            }
            lines += [
                *headers[kind],
                *(f"    {s}" for s in generate_block(depth - 1, is_in_loop or kind > 2)),
            ]
            exits = ["return a - n", *["break", "continue"] * int(is_in_loop or kind > 2)]
            early_exit = [f"    if {generate_expression(1)} > 1.3:", f"        {rng.choice(exits)}"]
            lines += early_exit * rng.integers(2)
        return lines

    body = ["a, b, n = 0, x, 0", *generate_block(2, False), "return a + b + n"]
    return "def f(x):\n" + "".join(f"    {line}\n" for line in body)


@pytest.mark.parametrize(
    "seed", [*range(10), *(pytest.param(s, marks=pytest.mark.long) for s in range(10, 150))]
)
def test_random_programs(seed):
    namespace = dict(globals())
    exec(generate_program(np.random.default_rng(seed)), namespace)
    check_evaluator(namespace["f"], rtol=1e-7)
