"""A Hypothesis strategy for small Python programs of a point with three coordinates.

The programs use only correctly rounded arithmetic, so compiled code must take the same branches.
"""

import collections
import math

import numpy as np
import pandas as pd
from hypothesis import strategies as st

Pair = collections.namedtuple("Pair", "first second")
GLOBALS = {
    "__name__": "program",
    "math": math,
    "np": np,
    "Pair": Pair,
    "FLOATS": np.array([0.5, -2.0, 3.0]),
    "SPECIAL": np.array([np.nan, np.inf, -1.5]),
    "INTEGERS": np.array([2, 0, -3]),
    "BYTES": np.array([200, 1, 7], np.uint8),
    "MASK": np.array([True, False, True]),
    "SERIES": pd.Series([1.0, -0.5, 2.0]),
    "DATA": [0.25, 1, -1.5, True, 2.0, 3],
}
HELPERS = """
class Box:
    def __init__(self, value):
        self.value = value
    def add(self, term):
        self.value = self.value + term
        return self.value
def identity(value):
    return value
def pick(condition, first, second):
    if condition:
        return first
    return second
def clamp(value):
    return 0 if value < 0 else value
def overwrite(array, value):
    array[1] = value
def encode(value):
    value = np.asarray(value, dtype=float)
    return np.where(value != value, 12345.0, np.clip(value, -1e30, 1e30))
"""

# In a template, {s} is any scalar, {c} a condition and {a} an array of three elements.
LEAVES = {
    "s": "a|b|a|b|k|x[1]|x[2]|u[0]|v[-1]|0|2|-1|0.5|-1.5|True|np.int64(3)|np.True_|items[-1]",
    "c": "a > 0|b < x[1]|x[2] > 1|x[1] == 0|k < 2|u[1] >= v[0]",
    "a": "u|v|u|v|x|x > 0|FLOATS|SPECIAL|INTEGERS|MASK",
}
TEMPLATES = {
    "s": """
        ({s} + {s})|({s} - {s})|({s} * {s})|({s} / {s})|({s} // 2)|({s} % 3)|({s} // {s})|(-{s})
        abs({s})|({s}) ** 2|min({s}, {s})|max({s}, {s})|({s} if {c} else {s})|({c})|({c})
        ({s} and {s})|({s} or {s})|int({s})|float({s})|bool({s})|round({s})|math.floor({s})
        math.sqrt({s})|np.sqrt({s})|np.floor({s})|np.sign({s})|np.maximum({s}, {s})|clamp({s})
        np.where({c}, {s}, {s})|np.clip({s}, -1, 2)|pick({c}, {s}, {s})|DATA[int({s}) % 6]
        ({a}).sum()|({a}).max()|np.prod({a})|({a} @ {a})|np.mean({a})|({a})[1]|({a})[int({c})]
        np.diff({a}).sum()|np.count_nonzero({a})|sum({a})|max({a})|len(items)|sum(items)
        sum(y if y < a else b for y in DATA)|sum([y * a if y > b else 0 for y in DATA])
        (SERIES * {s}).sum()|np.sqrt(SERIES - {s}).mean()|(SERIES + {a}).max()|(2 ** (k - 1))
        Pair({s}, {s}).second|(lambda: a)()|np.nan_to_num({s})|np.fmin({s}, {s})|np.float64({s})
        ({a})[{a} > {s}].sum()|len(({a})[{a} > 0])|({a})[{a} > 0].max()|({a})[{a} < 1][-1]
        ({a})[: int({c}) + k].sum()|({a})[k:].mean()|np.argmax({a})|np.median({a})|np.nansum({a})
        ({s} * (2 - 1j)).imag|(complex({s}, {s}) ** 2).real|np.vdot({a} * 1j, {a}).imag|box.value
        Box({s}).add({s})|table["key"]|sorted([{s}, {s}, {s}])[1]|np.einsum("i,i", {a}, {a})
        np.searchsorted(FLOATS[[1, 0, 2]], {s})|round({s}, 1)|(k << 1)|np.ptp({a})
    """,
    "c": """
        ({s} < {s})|({s} == {s})|({s} != {s})|(0 < {s} <= 2)|(not {c})|({c} and {c})|({c} or {c})
        (({c}) & ({c}))|(({c}) ^ ({c}))|np.isnan({s})|math.isinf({s})|np.any({a})|({a}).all()
        all(y > {s} for y in {a})|any({a})|isinstance({s}, float)|(({c}) is True)|({s} in (0, 2))
    """,
    "a": """
        ({a} + {a})|({a} - {a})|({a} * {s})|({a} * {a})|({a} / {a})|({a} // 2)|({a} % {s})|(-{a})
        ({a} > {s})|({a} == {a})|(~({a} > 0))|abs({a})|({a}) ** 2|np.sqrt({a})|np.minimum({a}, {a})
        np.where({a} > 0, {a}, {s})|np.array([{s}, {s}, {s}])|np.cumsum({a})|np.zeros_like({a})
        ({a}).copy()|({a})[::-1]|({a})[:]|({a})[[2, 0, 1]]|({a}).reshape(3)|({a}).T|({a}).real
        ({a}).astype(float)|({a}).astype(float, copy=False)|({a}).astype(bool)|np.asarray({a})
        np.asarray({a}, dtype=float)|np.array({a})|np.atleast_1d({a})|np.ravel({a})|np.zeros(3)
        np.append(np.diff({a}), {s})|np.full_like({a}, {s})|np.clip({a}, 0, 1)|np.round({a})
        identity({a})|pick({c}, {a}, {a})|({a} if {c} else {a})|Pair({a}, {s}).first|np.sign({a})
        (BYTES * ({a} > 0))|(BYTES - ({a} > 0))|np.nan_to_num({a}, copy=False)|np.float64({a})
        (SERIES * {s}).to_numpy()|np.outer({a}, {a})[1]|np.roll({a}, 1)|np.square({a})
        np.sort({a})|np.argsort({a}, kind="stable")|np.maximum.accumulate({a})|np.cross({a}, {a})
        np.diag(np.diag({a}))|np.r_[{s}, ({a})[1:]]|np.convolve({a}, {a}, "same")|({a} + 0j).real
        np.linspace({s}, {s}, 3)|np.einsum("i->i", {a})|np.split({a}, 1)[0]|np.array({a}, copy=None)
    """,
    "statement": """
        a = {s}|b = {s}|a = {s}|a, b = b, {s}|a += {s}|b *= {s}|k += 1|u = {a}|v = {a}|u = {a}
        v = u|u, v = v, u|u += {a}|v *= {s}|u[0] = {s}|v[2] += {s}|u[u > {s}] = {s}|v[1:] = u[:2]
        x[1] = {s}|overwrite(u, {s})|items.append({s})|items[0] = {s}|other = identity(items)
        other = items|other += [{s}]|items = [{s}, {s}]|late = {s}|u[v > 0] = x[v > 0]
        u[x > {s}] *= 2|v[:k] = {s}|v[k:] += 1|u.sort()|u.fill({s})|box.value = {s}|b = box.add({s})
        table["key"] += {s}|box = Box({s})|np.add({a}, 1, out=v, where=x > 0)|items.append({s})
    """,
}
LOOP_HEADERS = """
    for y in DATA:|for i in range(5):|for i, y in enumerate(DATA):|for y in u:
    for i in range(int(abs(x[2]) < 2) + 1):|while k < min(abs(x[1]), 4):
"""


def split_choices(text):
    return [choice for line in text.strip().splitlines() for choice in line.strip().split("|")]


def expand_template(draw, template, depth):
    source, *fields = template.split("{")
    for field in fields:
        category, rest = field.split("}")
        is_leaf = depth == 0 or draw(st.booleans())
        choice = draw(st.sampled_from(split_choices((LEAVES if is_leaf else TEMPLATES)[category])))
        source += f"({expand_template(draw, choice, depth - 1)}){rest}"
    return source


def draw_block(draw, depth, is_in_loop):
    lines = []
    for _ in range(draw(st.integers(1, 3 if depth < 2 else 4))):
        kind = draw(st.sampled_from(["simple"] * 4 + ["if", "loop"] * (depth > 0)))
        if kind == "simple":
            statement = draw(st.sampled_from(split_choices(TEMPLATES["statement"])))
            lines.append(expand_template(draw, statement, 2))
            continue
        if kind == "if":
            header, body = (
                expand_template(draw, "if {c}:", 1),
                draw_block(draw, depth - 1, is_in_loop),
            )
            exits = ["break", "continue"] * is_in_loop + ["pass", "return OUTPUTS"]
            body.append(draw(st.sampled_from(exits)))
        else:
            header = draw(st.sampled_from(split_choices(LOOP_HEADERS)))
            first = "k += 1" if "while" in header else "b = b + y" if " y " in header else "pass"
            body = [first, *draw_block(draw, depth - 1, True)]
        lines += [header, *(f"    {line}" for line in body)]
        if any("late =" in line for line in body):
            lines.append("a = late")  # which may be unbound
    return lines


@st.composite
def programs(draw):
    """Return the source of a module that defines `f`."""
    start = "a, b, k, u, v = float(x[0]), x[1], 0, x * 1, x - 1"
    containers = draw(st.sampled_from(["items = other = [a, 1]", "items, other = [a, 1], [b]"]))
    lines = [
        start,
        containers,
        "box, table = Box(0), dict(key=1.0)",
        *draw_block(draw, 2, False),
        "return OUTPUTS",
    ]
    scalars = "encode(a), encode(b), k, encode(items[0]), encode(other[-1]), len(items)"
    scalars += ", encode(items[-1]), encode(box.value), encode(table['key'])"
    outputs = f"[{scalars}, *encode(u), *encode(v), encode(x[1])]"
    body = "".join(f"    {line}\n" for line in lines).replace("OUTPUTS", outputs)
    return f"{HELPERS}def f(x):\n{body}"
