"""The module-level functions take their seed from NumPy's global state, if that was seeded."""

import ast
import os

import pytest

from tests.support.process import run

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")

# Each case runs in a child of a process that has neither seeded nor drawn.
PROGRAM = """
    import os
    import numpy as np
    from fastmc import random

    def run_in_child(function):
        read_end, write_end = os.pipe()
        if not (child := os.fork()):
            try:
                os.write(write_end, repr(function()).encode())
            finally:
                os._exit(0)
        os.close(write_end)
        os.waitpid(child, 0)
        return eval(os.read(read_end, 10_000))

    def draw_after(code):
        exec(code)
        return random.rand()

    def run_case(parent_code, child_code):
        exec(parent_code)
        return [run_in_child(lambda: draw_after(child_code.format(i))) for i in range(2)]

    random.RandomState(1).rand()  # loads the kernels once
    cases = {cases}
    print([[run_in_child(lambda: run_case(*case)) for _ in range(2)] for case in cases])
"""

# Maps (parent code, code of child `{}`) to (runs are reproducible, children differ).
CASES = {
    ("", ""): (False, True),
    ("np.random.rand(1000)", ""): (False, True),
    ("np.random.seed()", ""): (False, True),
    ("np.random.seed(); np.random.rand(1000)", ""): (False, True),
    ("", "np.random.seed(3)"): (True, False),
    ("np.random.set_bit_generator(np.random.PCG64())", ""): (False, True),
    ("np.random.seed(0); random.seed(); np.random.rand(1000)", ""): (False, True),
    ("np.random.seed(0)", ""): (True, True),
    ("np.random.seed(1)", ""): (True, True),
    ("np.random.seed([1, 2])", ""): (True, True),
    ("np.random.seed(0); np.random.rand(1000)", ""): (True, True),
    ("np.random.seed(2); random.rand()", ""): (True, True),
    ("np.random.set_bit_generator(np.random.PCG64(1))", ""): (True, True),
    ("random.rand()", "np.random.seed({} + 10)"): (True, True),
    ("np.random.seed(0); random.rand()", "np.random.seed({} + 20)"): (True, True),
    ("random.seed(5)", "np.random.seed({})"): (True, False),
}


@pytest.fixture(scope="module")
def draws():
    return dict(zip(CASES, ast.literal_eval(run(PROGRAM.format(cases=[*CASES]))), strict=True))


@pytest.mark.parametrize("case", CASES, ids=" | ".join)
def test_runs_repeat_only_after_a_seed(case, draws):
    first_run, second_run = draws[case]
    assert (first_run == second_run, first_run[0] != first_run[1]) == CASES[case]


def test_different_states_give_different_streams(draws):
    assert len({runs[0][0] for runs in draws.values()}) == len(CASES)


def test_a_seed_before_the_import_repeats_and_is_not_advanced():
    program = """
        import numpy as np
        np.random.seed(0)
        from fastmc import random
        print(random.randn(), random.default_rng().random())
        assert np.random.rand() == np.random.RandomState(0).rand()
    """
    first_run, second_run = run(program).split(), run(program).split()
    assert first_run[0] == second_run[0]
    assert first_run[1] != second_run[1]  # as in NumPy, a new generator ignores the global state


def test_a_fork_does_not_wait_for_the_lock_of_numpys_global_state():
    program = """
        import os, threading, time
        import numpy as np
        import fastmc.random

        np.random.seed(0)
        holder = threading.Thread(target=np.random.get_bit_generator().lock.acquire)
        holder.start()
        holder.join()
        if not (child := os.fork()):
            os._exit(0)
        deadline = time.monotonic() + 30
        while not os.waitpid(child, os.WNOHANG)[0]:
            if time.monotonic() > deadline:
                os.kill(child, 9)
                raise TimeoutError("the child is blocked in a fork handler")
            time.sleep(0.01)
    """
    run(program)
