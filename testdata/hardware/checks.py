"""The checks, in the order in which they run. Each returns what it saw."""

from __future__ import annotations

import os
import re
import shutil
import signal
import statistics
import sys
import time
from functools import partial
from pathlib import Path
from typing import Callable

import driver
import scenario
import stopping
from rig import HERE, TASK, Rig, Skipped, gpu_name, require

EXAMPLES = HERE.parent.parent / "docs/examples"
FOR_EVER = "1000000000"
GAVE_UP = 75
OUT_OF_MEMORY = 3  # from task.py
# Keeps gpurun from telling PyTorch its share, for the checks of what lies behind that.
NO_CAP = "PYTORCH_ALLOC_CONF=max_split_size_mb:4096"


def need(program: str) -> None:
    if not shutil.which(program):
        raise Skipped(f"{program} is not on PATH")


def smi(rig: Rig, fields: str, *through: str) -> dict[str, list[str]]:
    """Ask nvidia-smi about each card. gpurun's own figures can be 2 s old."""
    need("nvidia-smi")
    program = rig.start(*through, "nvidia-smi", "--query-gpu=index," + fields,
                        "--format=csv,noheader,nounits")
    rig.finish(program)  # one lost card makes it fail, and it still lists the others
    rows = [line.split(", ") for line in program.out.read_text().splitlines()]
    cards = {row[0]: row[1:] for row in rows if row[0].isdigit()}
    require(cards, f"nvidia-smi lists no GPU: {''.join(program.said()[-1:])}")
    return cards


def must_wait(rig: Rig, who: str, *options: str) -> None:
    code = rig.code(*rig.on_card("--no-wait", *options, "true"))
    require(code == GAVE_UP, f"{who} did not wait, and exited with {code}")


def pid_of(rig: Rig, name: str) -> int:
    return int((rig.dir / (name + ".pid")).read_text())


def main_job(rig: Rig) -> str:
    rig.machine.report.note("machine", "gpurun", rig.run("gpurun", "--version"))
    states = [gpu["state"] for gpu in rig.status()["gpus"]]
    require(rig.usable(), f"no GPU can be had; their states are {states}")
    first = rig.hold("first", 1024)
    rig.machine.report.note("machine", "pytorch", (rig.dir / "first.ready").read_text())
    driver.record(rig.machine, "busy", min(rig.deadline - time.monotonic(), 20),
                  task={"gpu": rig.card, "pid": pid_of(rig, "first"), "mib": 1024})
    require(rig.gpu()["state"] == "busy", "the GPU does not show as busy")
    must_wait(rig, "a second job")
    second = rig.submit(*rig.on_card("sh", "-c", "test -e first.end && exit 7"))
    rig.let_go("first", first)
    code = rig.ended(second)["exit_code"]
    require(code == 7, f"the next job ended with {code}, not 7")
    rig.until_gpu_is("free")
    return f"it computed on GPU {rig.card}, the next job waited its turn, and the GPU came back"


def detection(rig: Rig) -> str:
    cards, gpus = smi(rig, "uuid,memory.total"), rig.status()["gpus"]
    healthy = {str(gpu["index"]) for gpu in gpus if gpu["state"] != "bad"}
    require(healthy <= set(cards), f"gpurun has cards {healthy}, and nvidia-smi {set(cards)}")
    for index, (uuid, total) in cards.items():
        rows = [gpu for gpu in gpus if str(gpu["index"]) == index]
        require(rows, f"gpurun lacks GPU {index}")
        want = uuid, int(total) if total.isdigit() else None
        got = rows[0]["uuid"], rows[0]["memory_total_mib"]
        require(rows[0]["mig"] is not None or index not in healthy or got == want,
                f"nvidia-smi has GPU {index} as {want}, and gpurun as {got}")
    bad = [f"GPU {gpu_name(gpu)} is bad: {gpu['reason']}" for gpu in gpus if gpu["state"] == "bad"]
    require(not bad, "; ".join(bad))
    return f"the same cards as nvidia-smi: {len(cards)}"


def health(rig: Rig) -> str:
    answers = scenario.answers_in(rig.run(sys.executable, str(HERE / "nvml.py")).splitlines())
    gpus, seen = rig.status()["gpus"], []
    for index, calls in answers.items():
        field = scenario.got(calls, "FieldValues")
        fabric = scenario.got(calls, "GpuFabricInfoV") or scenario.got(calls, "GpuFabricInfo")
        if not index.isdigit() or not (fabric or field and field[1] == 0):
            continue
        said = scenario.health(calls)
        sound = said["recovery"] in ("none", "drain-p2p") and said["fabric"] in ("none", "done")
        seen.append(f"GPU {index} has recovery {said['recovery']} and fabric {said['fabric']}")
        rows = [gpu for gpu in gpus if str(gpu["index"]) == index]
        refused = any(re.search("reset|reboot|fabric", gpu["reason"] or "") for gpu in rows)
        sound = sound and not scenario.failure(calls, "PerformanceState")
        require(refused != sound, f"{seen[-1]}, and gpurun has it as {[g['state'] for g in rows]}")
        if not sound and said["recovery"] == "none" and said["fabric"] not in ("none", "done"):
            code = rig.code("env", "CUDA_VISIBLE_DEVICES=" + rows[0]["uuid"], *TASK, "free")
            require(code != 0, f"{seen[-1]}, so gpurun gives it no jobs, yet CUDA starts there")
    if not seen:
        raise Skipped("this driver has no verdict and no fabric to tell of")
    return "; ".join(seen)


def right_card(rig: Rig) -> str:
    # The last one is where indices that have shifted would show.
    names = sorted({rig.card, rig.usable()[-1]})
    for name in names:
        count, uuid, _ = rig.run("gpurun", "-q", "-f", name, *TASK, "describe").split()
        require(count == "1", f"the task on GPU {name} sees {count} devices")
        if uuid == "-":
            raise Skipped("this PyTorch does not tell a device's UUID")
        want = next(gpu["uuid"] for gpu in rig.status()["gpus"] if gpu_name(gpu) == name)
        require(":" in name or want.endswith(uuid), f"the task on {want} got {uuid}")
    return "CUDA agrees with gpurun on GPU " + " and ".join(names)


def outside_use(rig: Rig) -> str:
    outsider = rig.start("env", "CUDA_VISIBLE_DEVICES=" + rig.gpu()["uuid"],
                         *TASK, "hold", "2048", "outsider")
    rig.until("the outsider", lambda: outsider.process.poll() or rig.exists("outsider.ready"))
    require(outsider.process.poll() is None, "the outsider failed")
    rig.until_gpu_is("outside")
    named = outsider.process.pid in [process["pid"] for process in rig.gpu()["processes"]]
    must_wait(rig, "a job")
    rig.let_go("outsider", rig.submit(*rig.on_card("test", "-e", "outsider.end")))
    return f"a job waited for it, and the status {'had' if named else 'did not have'} its pid"


def memory_freed(rig: Rig) -> str:
    before = int(rig.run(*rig.on_card(*TASK, "free")))
    # Unified memory is the host's too, so take little of it.
    large = before // 2 if rig.gpu()["memory_total_mib"] else 4096
    rig.hold("killed", large)
    following = rig.submit(*rig.on_card(*TASK, "free"))
    os.kill(pid_of(rig, "killed"), signal.SIGKILL)
    require(rig.ended(following)["state"] == "succeeded", "the next job failed")
    after = int(re.findall(r"(?m)^\d+$", rig.log(following))[0])
    require(after > before - large // 4, f"the next job had {after} MiB free, not {before}")
    return f"{large} MiB were back for the next job after SIGKILL"


def shares(rig: Rig) -> str:
    index = rig.card.partition(":")[0]
    if smi(rig, "compute_mode")[index] != ["Default"]:
        raise Skipped("the GPU is not in the default compute mode")
    jobs = {name: rig.hold(name, 512, "-m", "40%") for name in ("one", "two")}
    require(rig.gpu()["state"] == "shared", "the GPU does not show as shared")
    must_wait(rig, "a third share of 40%", "-m", "40%")
    must_wait(rig, "a job without -m")
    for name, job in jobs.items():
        rig.let_go(name, job)
    return "two ran at once, and a third waited"


def usage_figures(rig: Rig) -> str:
    if rig.gpu()["utilization"] is None or rig.gpu()["memory_total_mib"] is None:
        raise Skipped("the driver has no figures for this GPU")
    job = rig.hold("busy", 2048)

    def in_use() -> bool:
        gpu = rig.gpu()
        return bool(gpu["utilization"] and gpu["memory_used_mib"] >= 2048)

    rig.until("the first figures", in_use, job)
    watched_until = time.monotonic() + 12  # a job takes up samples now and then, and says nothing
    rig.until("more samples", lambda: in_use() and time.monotonic() > watched_until, job)
    record = rig.let_go("busy", job)
    figures = {key: record[key] for key in ("peak_memory_mib", "mean_utilization", "energy_joules")}
    require((record["peak_memory_mib"] or 0) >= 2048 and record["mean_utilization"],
            f"the history has {figures}")
    return f"the history has {figures}"


def pytorch_cap(rig: Rig) -> str:
    version = rig.run(*TASK, "version")
    if [int(number) for number in re.findall(r"\d+", version)[:2]] < [2, 10]:
        raise Skipped(f"PyTorch {version} takes no cap from its environment")
    if rig.gpu()["memory_total_mib"] is None:
        raise Skipped("the GPU does not tell its memory")
    share = rig.on_card("-m", "2G")
    rig.run(*share, *TASK, "allocate", "1024")
    require(rig.code(*share, *TASK, "allocate", "3072") == OUT_OF_MEMORY,
            "3G under -m 2G did not fail as out of memory")
    rig.run(*share, NO_CAP, *TASK, "allocate", "3072")
    return "under -m 2G PyTorch could have 1G, and 3G only with the user's own setting"


def over_promise(rig: Rig) -> str:
    if rig.gpu()["memory_total_mib"] is None:
        raise Skipped("the GPU does not tell its memory")
    job = rig.hold("greedy", 2048, "-m", "1G", NO_CAP)
    rig.until("the flag", lambda: "over its promise" in rig.job(job).get("flags", []), job)
    rig.let_go("greedy", job)
    return "2G under -m 1G was flagged"


def timing(rig: Rig) -> str:
    def median(*command: str, runs: int = 10, rest: float = 0) -> str:
        times = []
        for _ in range(runs):
            time.sleep(rest)
            began = time.perf_counter()
            program = rig.start(*command)
            while program.process.poll() is None and time.monotonic() < rig.deadline:
                time.sleep(0.0005)  # Popen.wait would back off to 50 ms
            times.append(1000 * (time.perf_counter() - began))
            require(rig.finish(program) == 0, "a timed command failed")
        return f"{statistics.median(times):.0f}"

    job = rig.on_card("true")
    return (f"median ms: a job {median(*job)}, "
            f"with a stale sample {median(*job, runs=3, rest=2.5)}, "
            f"with no GPU {median('gpurun', '-n', '0', 'true')}, "
            f"--status {median('gpurun', '--status', runs=5)}")


def mig(rig: Rig) -> str:
    instances = [gpu for gpu in rig.status()["gpus"]
                 if gpu["mig"] is not None and gpu_name(gpu) in rig.usable()][:2]
    if not instances:
        raise Skipped("no MIG instance can be had")
    for gpu in instances:
        job = "gpurun", "-q", "-f", gpu_name(gpu)
        require(rig.run(*job, "printenv", "CUDA_VISIBLE_DEVICES") == gpu["uuid"],
                f"{gpu_name(gpu)} is not given by its UUID")
        count, _, total = rig.run(*job, *TASK, "describe").split()
        require(count == "1" and 0.9 < int(total) / gpu["memory_total_mib"] < 1.1,
                f"the task on {gpu_name(gpu)} sees {count} devices, the first of {total} MiB")
    return "each task had its own instance: " + " ".join(map(gpu_name, instances))


def lend(rig: Rig, job: str, mib: int) -> str:
    """Borrow the job's GPU, and see that the loan frees that much of it."""
    before = smi(rig, "memory.used").get(rig.card, [""])[0]
    if not before.isdigit():
        raise Skipped("nvidia-smi does not tell this GPU's memory")
    during = smi(rig, "memory.used", "gpurun", "-q", "--borrow", job)[rig.card][0]
    require(int(during) + mib <= int(before), f"{before} MiB were in use, and still {during}")
    return f"{before} MiB fell to {during}"


def example(rig: Rig, name: str, first_line: str, *options: str) -> str:
    job = rig.submit(*rig.on_card(*options, sys.executable, str(EXAMPLES / name), FOR_EVER))
    rig.until(f"the line {first_line!r}", lambda: first_line in rig.log(job), job)
    return job


def resumable_example(rig: Rig) -> str:
    job = example(rig, "resumable.py", "starting at step", "--preemptible")
    rig.run(*rig.on_card("true"))
    rig.until("its second start", lambda: rig.log(job).count("starting at step") > 1, job)
    require("Traceback" not in rig.log(job), "it stopped with a traceback")
    saved, resumed = re.findall(r"step (\d+)\nstarting at step (\d+)", task_output(rig, job))[0]
    require(saved == resumed, f"it saved at step {saved}, and resumed at {resumed}")
    return f"it gave way, and resumed at step {resumed}"


def pausable_example(rig: Rig) -> str:
    job = example(rig, "pausable.py", "step 100")
    freed = lend(rig, job, 512)
    rig.until("more training", lambda: "moved to cuda\nstep" in task_output(rig, job), job)
    rig.run("gpurun", "-n", "0", "env", "CUDA_VISIBLE_DEVICES=" + rig.gpu()["uuid"],
            sys.executable, str(EXAMPLES / "borrower.py"))
    rig.until("its second reload", lambda: rig.log(job).count("moved to cuda") == 2, job)
    return f"{freed} under --borrow; borrower.py paused it too; training went on"


def task_output(rig: Rig, job: str) -> str:
    return re.sub(r"(?m)^gpurun.*\n", "", rig.log(job))


def mps(rig: Rig) -> str:
    need("nvidia-cuda-mps-control")
    one, two = (rig.hold(name, 256, "--mps", "-m", "2G") for name in ("one", "two"))
    limited = rig.on_card("--mps", "-m", "1G")
    pipes = Path(rig.run(*limited, "printenv", "CUDA_MPS_PIPE_DIRECTORY"))
    require(rig.gpu()["processes"] == [], "the MPS server is taken for an outsider")
    require(rig.code(*limited, NO_CAP, *TASK, "allocate", "2048") == OUT_OF_MEMORY,
            "2G under -m 1G did not fail as out of memory")
    rig.run("gpurun", "--cancel", one)
    rig.ended(one)
    rig.let_go("two", two)  # it checks its results, so the other's end did it no harm
    rig.until("the daemon to go", lambda: not pipes.exists())
    rig.until_gpu_is("free")
    return "-m was enforced, one of two clients was cancelled, and nothing was left"


def cuda_checkpoint(rig: Rig) -> str:
    need("cuda-checkpoint")
    job = rig.hold("lender", 4096, "--cuda-checkpoint")
    freed = lend(rig, job, 4096)
    rig.until("its resumption", lambda: rig.job(job).get("state") == "running", job)
    rig.let_go("lender", job)
    return f"{freed}, and came back intact"


CHECKS: dict[str, Callable[[Rig], str]] = {"main_job": main_job}
for stop in (stopping.cancel, stopping.time_limit, stopping.ctrl_c, stopping.preempt,
             stopping.torchrun, stopping.child):
    for saver in "interrupt", "term":
        CHECKS[f"{stop.__name__}_{saver}"] = partial(stop, saver=saver)
# What could leave the GPU unusable comes last.
for check in (detection, health, right_card, outside_use, memory_freed, shares, pytorch_cap,
              over_promise, usage_figures, timing, mig, resumable_example, pausable_example, mps,
              cuda_checkpoint):
    CHECKS[check.__name__] = check
