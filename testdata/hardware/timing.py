"""timing.py GPU: times the driver's Init, and whole runs of gpurun on that GPU."""

import ctypes
import os
import statistics
import subprocess
import sys
import time
from typing import Callable


def time_init() -> float:
    began = time.perf_counter()
    code = ctypes.CDLL("libnvidia-ml.so.1", os.RTLD_LAZY).nvmlInit_v2()
    if code != 0:
        sys.exit(f"nvmlInit_v2 returned {code}")
    return time.perf_counter() - began


def time_fresh_init() -> float:
    return float(subprocess.check_output([sys.executable, __file__, "init"]))


def time_command(*command: str) -> float:
    began = time.perf_counter()
    subprocess.run(command, check=True, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began


def report(what: str, measure: Callable[[], float], runs: int, rest: float = 0) -> None:
    times = []
    for _ in range(runs):
        time.sleep(rest)
        times.append(1000 * measure())
    print(f"{what}: median {statistics.median(times):.1f} ms, "
          f"from {min(times):.1f} to {max(times):.1f}, {runs} runs")


def main(gpu: str) -> None:
    job = ("gpurun", "-q", "--max-wait", "1m", "-f", gpu, "true")
    report("loading NVML and Init", time_fresh_init, 10)
    report("flock true", lambda: time_command("flock", "timing.lock", "true"), 20)
    report("gpurun -n 0 true", lambda: time_command("gpurun", "-q", "-n", "0", "true"), 20)
    report("gpurun true, back to back", lambda: time_command(*job), 20)
    # A sample of the driver serves for 2 s.
    report("gpurun true, after a rest", lambda: time_command(*job), 5, rest=2.5)
    report("gpurun --status", lambda: time_command("gpurun", "--status"), 10)


if __name__ == "__main__":
    if sys.argv[1] == "init":
        print(time_init())
    else:
        main(sys.argv[1])
