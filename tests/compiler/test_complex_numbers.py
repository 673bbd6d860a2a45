"""Complex arithmetic has Python's and NumPy's values, including the signs of zeros."""

import cmath
import itertools

import numpy as np
import pytest

from fastmc._compiler.frontend.rules.complex_formulas import UNARY_FUNCTIONS
from tests.compiler.oracle import compare_kernel, trace_to_kernel
from tests.compiler.programs import split_choices

PARTS = [0.0, -0.0, 1.0, -1.0, 0.3, -2.5, 1e-9, 40.0, -800.0, 1e200, np.inf, np.nan]
POINTS = np.array(list(itertools.product(PARTS, PARTS, [0.0, -2.0, 0.5])))
PAULI_Y = np.array([[0, -1j], [1j, 0]])
CMATH_NAMES = [name.replace("arc", "a") for name in UNARY_FUNCTIONS]

# z is Python's complex and r Python's float; w and s are NumPy's scalars; v is a complex vector.
SIGNED_EXPRESSIONS = {
    "numpy": [f"np.{name}(w)" for name in UNARY_FUNCTIONS],
    "cmath": [f"cmath.{name}(z)" for name in CMATH_NAMES if hasattr(cmath, name)],
    "operators": [
        f"{a} {symbol} {b}"
        for symbol in "+-*/"
        for a, b in ["zr", "rz", "zs", "sz", "wr", "rw", "zw", ("z", "(2 - 1j)"), ("m", "z")]
    ],
    "powers": [f"{base} ** {exponent}" for base in "zw" for exponent in (0, 1, 2, 3, 5, -2)],
}
EXPRESSIONS = """
    z ** 0.5|w ** (r + 0.2)|2 ** z|z ** (0.3j - r)|v ** 2|v ** -1|abs(z)|abs(v)
    np.angle(v)|z.conjugate()|v.conj()
    cmath.phase(z)|cmath.polar(z)[0]|cmath.rect(r, s)|cmath.log(z, 3)|cmath.isnan(z)|np.isinf(w)
    cmath.sqrt(r)|np.sqrt(s + 0j)|np.emath.sqrt(r)|complex(r)|np.complex128(s)|z == r|(v != w)[0]
    v.sum()|v.mean()|np.prod(v)|v @ v|np.vdot(v, v)|(PAULI_Y @ v)|np.trace(np.outer(v, x[:2]))
    np.linalg.norm(v)|np.where(x[:2] > 0, v, 1)|x.astype(complex)|np.array([r, 1j, z])|sum(v)
    np.zeros_like(x, dtype=complex) + z|np.concatenate([v, x])|v[::-1].real|np.imag(v)|r.imag
    isinstance(z * s, np.complex128)|isinstance(s * z, np.complex128)|np.isscalar(z)|(1 if z else 2)
"""


def make_function(expressions, has_signs):
    """Return a function that gives the parts of the expression which ``x[3]`` selects."""
    functions = [eval(f"lambda x, z, r, w, s, v, m: {text}") for text in expressions]

    def evaluate_expression(x):
        z, r, s = complex(x[0], x[1]), float(x[2]), x[2]
        operands = x[:3], z, r, np.complex128(z), s, np.array([z, 2 - 1j]), max(s, 0.25)
        for index, function in enumerate(functions):
            if x[3] == index:
                value = np.ravel(function(*operands))[0] * 1
                parts = np.array([value.real, value.imag], float)
                signs = np.copysign(parts == 0, parts) * (parts == 0) * has_signs
                return [*np.nan_to_num(parts, nan=0.1, posinf=0.2, neginf=0.3), *signs]
        return [0.0] * 4

    return evaluate_expression


def check_expressions(expressions, has_signs):
    for batch in itertools.batched(expressions, 20, strict=False):
        points = [np.c_[POINTS, np.full(len(POINTS), i)] for i in range(len(batch))]
        function = make_function(batch, has_signs)
        kernel = trace_to_kernel(function, (4,))
        for expression, part in zip(batch, points, strict=True):
            assert compare_kernel(kernel, function, part, expression) > len(part) / 8, expression


@pytest.mark.parametrize("group", SIGNED_EXPRESSIONS)
def test_values_and_signs_of_zeros_match_python(group):
    check_expressions(SIGNED_EXPRESSIONS[group], has_signs=True)


def test_functions_of_complex_numbers_and_arrays_match_python():
    check_expressions(split_choices(EXPRESSIONS), has_signs=False)
