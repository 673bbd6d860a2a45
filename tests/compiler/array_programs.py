"""Generates programs that update arrays in loops and branches, and that also run in mpmath."""

import mpmath
import numpy as np

POINT_SIZE = 3
FLOAT_GLOBALS = {"np": np, "sin": np.sin, "sqrt": np.sqrt, "zeros": np.zeros}
MPMATH_GLOBALS = {
    "np": np,
    "sin": np.frompyfunc(mpmath.sin, 1, 1),
    "sqrt": np.frompyfunc(mpmath.sqrt, 1, 1),
    "zeros": lambda shape: np.zeros(shape, object),
}


class _Writer:
    """Writes one program. `choose` picks an item of a list."""

    def __init__(self, choose):
        self.choose, self.indices = choose, []
        self.size = choose([6, 14, 20])

    def write_index(self):
        return self.choose([*self.indices, *self.indices, "0", "2", "-1", "k"])

    def write_scalar(self, depth=2):
        if not depth:
            i, j = self.write_index(), self.write_index()
            options = [
                "s",
                "t",
                "x[0]",
                "x[1]",
                "x[2]",
                "0.7",
                f"a[{i}]",
                f"b[{j}]",
                f"m[{i}, {j}]",
            ]
            return self.choose([*options, "a.sum() / 20", f"row[{i}]", f"b[{i} + 1]"])
        u, v = self.write_scalar(depth - 1), self.write_scalar(self.choose([0, depth - 1]))
        window = f"a[{self.choose([*self.indices, '1'])}:]"
        options = [f"({u} + {v})", f"sin({u} * {v})", f"({u} - {v}) / 2", f"max({u}, {v})"]
        options += [f"{u} / (2 + sin({v}))", f"(sqrt({u}) if {u} > 0.01 else {v})"]
        for i in self.indices:
            options.append(f"sin(b[{i}:{i} + 2] @ x[:2])")
        return self.choose([*options, f"sin({window[:1]} @ b)"])

    def write_condition(self):
        return f"{self.write_scalar(0)} {self.choose('<>')} {self.choose([0.137, -0.291, 0.613])}"

    def write_statement(self, depth):
        value, i, j = self.write_scalar(self.choose([0, 1])), self.write_index(), self.write_index()
        options = [f"s = {value}", f"t += {value}", f"a[{i}] = {value}", f"b[{i}] += {value}"]
        options += [f"m[{i}, {j}] = {value}", f"a[{i}] -= s; a[{j}] += s", f"row[{i}] = {value}"]
        options += ["a *= sin(s)", "b += sin(a) / 3", "a[1:] = a[:-1]", "b[:] = sin(b * t)"]
        options += [f"m[{i}] = sin(m[{j}] + s)", f"k = 1 if {self.write_condition()} else 3"]
        options += ["c = sin(c + a)", "t += c[3]", "update(b, k, s)", "m[:, 1] += a[:5]"]
        kind = self.choose(["simple"] * 3 + ["if", "for", "for", "while"] * bool(depth))
        if kind == "simple":
            return [self.choose(options)]
        if kind == "if":
            lines = [f"if {self.write_condition()}:", *self.write_block(depth - 1)]
            return [*lines, "else:", *self.write_block(depth - 1)] if self.choose([0, 1]) else lines
        name = f"i{len(self.indices)}"
        stop = self.choose(["5", "5", "k + 1", *(f"{each} + 1" for each in self.indices)])
        header = [f"for {name} in range({stop}):"]
        if kind == "while":
            header = [f"{name} = 0", f"while {name} < 4 and {self.write_condition()}:"]
            header.append(f"    {name} += 1")
        self.indices.append(name)
        body = self.write_block(depth - 1)
        if self.choose([0, 0, 0, 1]):
            body += [f"    if {self.write_condition()}:", "        break"]
        self.indices.pop()
        return header + body

    def write_block(self, depth):
        count = self.choose([1, 1, 2])
        return [f"    {line}" for _ in range(count) for line in self.write_statement(depth)]


def write_array_program(choose):
    """Return the source of a smooth function `f` of `POINT_SIZE` numbers, with a scalar value."""
    writer = _Writer(choose)
    size = writer.size
    body = [*writer.write_block(3), *writer.write_block(2)]
    return f"""
def update(array, index, value):
    if value > 0.05:
        array[index] += value

def f(x):
    s, t, k = x[0], x[1], 2 if x[2] > 0 else 0
    a, b, m = zeros({size}), sin(np.arange({size}) + x[1]), zeros((5, 5))
    c, row = b * x[0], m[2]
{chr(10).join(body)}
    weights = np.cos(np.arange({size}))
    return s + 2 * t + a @ weights + sin(b).sum() + c[1] + sin(m + weights[:5]).sum()
"""
