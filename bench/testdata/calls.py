"""The Python rows of the benchmark: python calls.py ROW COUNT prints the row's figures, in ms."""

from __future__ import annotations

import glob
import json
import statistics
import subprocess
import sys
import time
from typing import Any

import gpurun

WORK = 3.0  # seconds, of each call
GPUS = 2

HYDRA_APP = """
import json, time, hydra, torch

@hydra.main(version_base=None)
def main(config):
    began = time.monotonic()
    torch.ones(1)
    time.sleep(%s)
    with open(f"span-{config.x}", "w") as file:
        json.dump([began, time.monotonic()], file)

if __name__ == "__main__":
    main()
""" % WORK


def train(_: int) -> tuple[float, float]:
    import torch
    began = time.monotonic()
    torch.ones(1)
    time.sleep(WORK)
    return began, time.monotonic()


def median_gap(spans: list[Any]) -> float:
    """Between calls that have had one GPU in turn."""
    spans = sorted(spans)
    return float(statistics.median(after[0] - before[1] for before, after in zip(spans, spans[1:])))


def import_torch() -> float:
    timed = "import time; began = time.monotonic(); import torch; print(time.monotonic() - began)"
    return statistics.median(float(subprocess.check_output([sys.executable, "-c", timed]))
                             for _ in range(3))


def gaps(count: int) -> list[float]:
    import torch  # noqa: F401
    with gpurun.Executor(num=GPUS) as pool:
        calls = median_gap(list(pool.map(train, range(count))))
    with open("app.py", "w") as app:
        app.write(HYDRA_APP)
    subprocess.run([sys.executable, "app.py", "-m", "hydra/launcher=gpurun", f"+x=range({count})",
                    f"hydra.launcher.num={GPUS}"], stdout=sys.stderr, check=True)
    return [calls, median_gap([json.load(open(path)) for path in glob.glob("span-*")]),
            import_torch()]


def against_submitit(count: int) -> list[float]:
    """The time above the work. submitit has no queue, so a thread for each GPU feeds it."""
    from concurrent.futures import ThreadPoolExecutor

    import submitit
    import torch  # noqa: F401

    def through_submitit(number: int) -> None:
        executor = submitit.LocalExecutor("submitit")
        executor.update_parameters(timeout_min=5)
        executor.submit(train, number).result()

    times = []
    for pool, call in (gpurun.Executor(), train), (ThreadPoolExecutor(GPUS), through_submitit):
        began = time.monotonic()
        with pool:
            list(pool.map(call, range(count)))
        times.append(time.monotonic() - began - count * WORK / GPUS)
    return times


def trivial(count: int) -> list[float]:
    """A call through an Executor that is in use; the first through a new one; Job.wait()."""
    def call(pool: gpurun.Executor) -> float:
        time.sleep(0.02)
        began = time.monotonic()
        pool.submit(int).result()
        return time.monotonic() - began

    def first_call() -> float:
        with gpurun.Executor() as pool:
            return call(pool)

    def wait() -> float:
        job = gpurun.submit("sleep 0.2; exec date +%s.%N", quiet=True)
        job.wait()
        returned = time.time()
        return returned - float(job.logs())

    with gpurun.Executor() as pool:
        later = [call(pool) for _ in range(count + 1)][1:]
    return [statistics.median(times) for times in
            (later, [first_call() for _ in range(count)], [wait() for _ in range(count)])]


if __name__ == "__main__":
    row = {"gaps": gaps, "submitit": against_submitit, "trivial": trivial}[sys.argv[1]]
    print(*(1000 * seconds for seconds in row(int(sys.argv[2]))))
