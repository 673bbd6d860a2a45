"""Threads that race on one generator spoil its values, and nothing else."""

from tests.support.process import run

RACE = """
    from concurrent.futures import ThreadPoolExecutor
    import numba, numpy as np, fastmc

    @numba.njit(nogil=True)
    def work(rng, rounds, size):
        for _ in range(rounds):
            rng.random(size)
            for _ in range(20):
                rng.random()

    rng, margin = fastmc.random.default_rng(1), 10**5
    memory = np.pad(rng._stream.buffer, margin)
    rng._stream.replace_buffer(memory[margin:-margin])
    work(rng, 1, 1)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, [rng] * 4, [200_000] * 4, [0, 100, 1000, 1500]))
    print(memory[:margin].any() or memory[-margin:].any())
"""


def test_a_race_stays_inside_the_stream_buffer():
    assert run(RACE) == "False"
