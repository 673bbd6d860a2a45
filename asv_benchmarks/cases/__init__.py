"""Every benchmark case, by name."""

from . import families, generators, methods, njit_loops, programs, selection, simulations, tables

CASES = {
    case.name: case
    for module in (
        families,
        generators,
        selection,
        njit_loops,
        methods,
        tables,
        programs,
        simulations,
    )
    for case in module.CASES
}
