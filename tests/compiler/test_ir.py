"""The graph's verifier, printer and normal form."""

import pytest

from fastmc._compiler.ir.builder import GraphBuilder
from fastmc._compiler.ir.nodes import TRUE, Carry, Loop
from fastmc._compiler.ir.printer import format_graph
from fastmc._compiler.ir.verifier import verify_graph
from fastmc._compiler.passes.dead_code import normalize_graph


def test_normal_form_hoists_invariants_and_drops_dead_carries():
    builder = GraphBuilder()
    add, zero, index = builder.add, builder.add_literal(0), builder.add_induction_variable()
    unused, total = (builder.add_carry(index, number) for number in range(2))
    term = add("multiply", add("exp", add("input", zero)), index)
    carries = Carry(unused, zero, add("sin", unused)), Carry(total, zero, add("add", total, term))
    _, result = builder.add_loop(Loop(index, builder.add_literal(9), TRUE, TRUE, carries))
    assert format_graph(normalize_graph(builder.build([result]))).splitlines()[3:] == [
        "%3: float = input(%2)",
        "%4: float = exp(%3)",
        "%5: float = const[9.0]()",
        "%10 = for %6 < %5 if %1 with %7 = %2:",
        "    %8: float = multiply(%4, %6)",
        "    %9: float = add(%7, %8)",
        "    continue if %1 with %9",
        "%11: float = result[0](%10)",
        "return %11 unless %0",
    ]


@pytest.mark.parametrize(
    ("add_output", "message"),
    [
        (lambda builder: builder.add("exp", TRUE), r"exp\(%1\) has inputs of types bool"),
        (lambda builder: builder.add("exp", 9), "does not precede"),
        (GraphBuilder.add_induction_variable, "inside a loop"),
    ],
)
def test_verifier_names_the_invalid_node(add_output, message):
    builder = GraphBuilder()
    with pytest.raises(AssertionError, match=message):
        verify_graph(builder.build([add_output(builder)]))
