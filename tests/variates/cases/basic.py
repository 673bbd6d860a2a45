"""Cases for the uniform, normal and exponential samplers."""

from scipy import stats

from tests.support.case import Case

CASES = [
    Case("random", (), stats.uniform()),
    Case("uniform", (-3.0, 5.0), stats.uniform(-3, 8)),
    Case("standard_normal", (), stats.norm()),
    Case("standard_normal", (), stats.norm(), {"method": "box_muller"}),
    Case("normal", (2.0, 3.0), stats.norm(2, 3)),
    Case("standard_exponential", (), stats.expon()),
    Case("standard_exponential", (), stats.expon(), {"method": "inv"}),
    Case("exponential", (2.5,), stats.expon(0, 2.5)),
]
