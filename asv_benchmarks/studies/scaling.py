"""Compare lazy arrays with `dask.array.random`, and two Dask workers with one."""

import math

from scipy import stats

import fastmc

from . import time_call


def _run_estimate(point_count, client):
    return fastmc.expectation(
        lambda x: math.cos(x) ** 2, stats.norm(), n=point_count, rng=1, executor=client
    )


def main():
    import dask.array
    import distributed

    import fastmc.dask

    fastmc.set_num_threads(1)
    seconds = []
    generators = (fastmc.dask.default_rng(1), "16MiB"), (dask.array.random.default_rng(1), "auto")
    for rng, chunks in generators:
        rng.normal(size=10**7).sum().compute()
        seconds.append(time_call(rng.normal(size=10**9, chunks=chunks).sum().compute)[1])
    print(
        f"Sum of 10^9 normals: {seconds[0]:.2f} s, {seconds[1] / seconds[0]:.1f} times Dask's own"
    )

    _run_estimate(10**6, None)
    # As many points as one thread evaluates in ten seconds.
    point_count = int(10 * 10**8 / time_call(_run_estimate, 10**8, None)[1])
    for worker_count in 1, 2:
        options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
        with distributed.Client(n_workers=worker_count, **options) as client:
            _run_estimate(10**8, client)
            _, estimate_seconds = time_call(_run_estimate, point_count, client)
            print(f"{point_count:.2g} points on {worker_count} workers: {estimate_seconds:.2f} s")
            task_seconds = min(time_call(_run_estimate, 100, client)[1] for _ in range(20))
    print(f"The round trip of one task: {1000 * task_seconds:.1f} ms")


if __name__ == "__main__":
    main()
