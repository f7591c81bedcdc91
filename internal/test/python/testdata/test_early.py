"""A call's process imports libraries while the call before it runs. These are stand-ins."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import gpurun
from test_claim import FAKE_CUDA
from test_support import Case, gate, hold, jobs, let_through, reached, together, until

LIBRARY = """
import os, random, sys
EARLY = "--early" in sys.argv
RANDOM = random.random()
if EARLY:
    print("a warning at import", file=sys.stderr)
    {more}
    with open("/proc/self/environ") as started_with:
        assert "CUDA_VISIBLE_DEVICES=" in started_with.read().split("\\0")
    open(f"{{__name__}}.{{os.getpid()}}.imported", "w").close()
"""


def provide(name, more="pass"):
    Path(f"lib/{name}.py").write_text(LIBRARY.format(more=more))
    __import__(name)


def imported(name="torch"):
    """The early processes that have imported it, and live."""
    pids = (int(path.name.split(".")[1]) for path in Path().glob(f"{name}.*.imported"))
    return [pid for pid in pids if os.path.exists(f"/proc/{pid}")]


def train(name):
    import numpy
    import torch
    print("output of", name)
    return dict(gpu=gate(name), pid=os.getpid(), early=(numpy.EARLY, torch.EARLY),
                random=torch.RANDOM,
                env=dict(os.environ), input=sys.stdin.read(), blocked=signal.pthread_sigmask(0, []),
                interrupt=signal.getsignal(signal.SIGINT), files=len(os.listdir("/proc/self/fd")))


class Tests(Case):
    def setUp(self):
        super().setUp()
        os.mkdir("lib")
        Path("lib/torch.py").touch()
        sys.path.insert(0, os.path.abspath("lib"))
        provide("numpy")

    def start_two(self, pool):
        with together():
            calls = pool.submit(train, "a"), pool.submit(train, "b")
        reached("a")
        return calls

    def test_the_next_call_has_imported_before_its_turn(self):
        provide("torch")
        with gpurun.Executor(force=1) as pool:
            a, b = self.start_two(pool)
            waiting, = until(imported)
            self.assertFalse(os.path.exists("b.started"))
            let_through("a"), reached("b")
            until(lambda: b.job.status()["pid"] == waiting)
            let_through("b")
        cold, warm = a.result(), b.result()
        self.assertEqual((warm["pid"], warm["early"]), (waiting, (True, True)))
        self.assertNotEqual(cold["random"], warm["random"])
        self.assertEqual((warm["env"].keys(), warm["env"]["GPURUN_JOB_ID"]),
                         (cold["env"].keys(), str(b.job)))
        for same in "gpu", "input", "blocked", "interrupt", "files":
            self.assertEqual(warm[same], cold[same], same)
        self.assertRegex(b.job.logs(), "a warning at import\noutput of b\n")

    def test_it_is_stopped_and_retried_as_any_task(self):
        provide("torch")
        with gpurun.Executor(force=1, retry=1) as pool:
            _, b = self.start_two(pool)
            waiting, = until(imported)
            let_through("a"), reached("b")
            os.unlink("b.started")
            os.kill(waiting, signal.SIGKILL)
            reached("b")
            b.job.cancel()
        self.assertEqual((b.exception().record["state"], b.exception().record["attempts"]),
                         ("cancelled", 2))

    def test_a_library_that_asks_about_gpus_is_not_imported_early(self):
        subprocess.run(["gcc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-xc", "-", "-o",
                        "libcuda.so.1"], input=FAKE_CUDA, text=True, check=True)
        for way in ("os.getenv('CUDA_VISIBLE_DEVICES')", "'GPURUN_JOB_ID' in os.environ", "1 / 0",
                    "os.getenv('PYTORCH_NVML_BASED_CUDA_CHECK')",
                    "import ctypes; ctypes.CDLL('./libcuda.so.1').cuInit(0)"):
            provide("torch", way)
            with gpurun.Executor(force=1) as pool:
                _, b = self.start_two(pool)
                until(lambda: imported("numpy"))
                let_through("a"), let_through("b")
            self.assertEqual(b.result()["early"], (True, False), way)
            for path in Path().glob("[ab].*"):
                path.unlink()

    def test_the_call_runs_though_its_early_process_was_killed(self):
        provide("torch")
        with gpurun.Executor(force=1) as pool:
            _, b = self.start_two(pool)
            waiting, = until(imported)
            os.kill(waiting, signal.SIGKILL)
            until(lambda: ") Z" in Path(f"/proc/{waiting}/stat").read_text())
            let_through("a"), let_through("b")
        self.assertEqual(b.result()["early"], (False, False))

    def test_the_call_runs_though_the_supervisor_that_waits_for_it_was_killed(self):
        provide("torch")
        with gpurun.Executor(force=1) as pool:
            _, b = self.start_two(pool)
            waiting, = until(imported)
            stat = Path(f"/proc/{waiting}/stat")
            supervisor = int(stat.read_text().rpartition(")")[2].split()[1])
            os.kill(supervisor, signal.SIGKILL)
            until(lambda: not os.path.exists(f"/proc/{supervisor}"))
            let_through("a"), let_through("b")
        self.assertEqual(b.result()["gpu"], "1")
        self.assertNotEqual(b.result()["pid"], waiting)

    def test_it_goes_with_its_call(self):
        provide("torch")
        with gpurun.Executor(force=1) as pool:
            _, b = self.start_two(pool)
            until(imported)
            b.cancel()
            until(lambda: not imported())
            let_through("a")
            blocker = hold(2)
            c = pool.submit(train, "c")
            until(imported)
            c.cancel(), blocker.cancel()
        until(lambda: not imported())

    def test_there_is_none_while_the_queue_is_long_or_for_a_share(self):
        provide("torch")
        for options, waiters in ({"mem": "60G"}, 0), ({}, 4):
            others = [hold(2)] + [gpurun.submit(["true"], num=2) for _ in range(waiters)]
            with gpurun.Executor(priority=1, force=1, **options) as pool:
                call = pool.submit(train, "a")
                until(lambda: len(jobs("waiting")) == waiters + 1)
                let_through("a")
                others[0].cancel()
            self.assertEqual(call.result()["early"], (False, False))
            self.assertEqual(list(Path().glob("*.imported")), [])
            until(lambda: not jobs())

    def test_calls_that_need_no_library_do_not_wait_for_one(self):
        provide("torch")
        with gpurun.Executor(force=1) as pool:
            let_through("a")
            pool.submit(gate, "a").result()
            blocker = hold(2)
            call = pool.submit(gate, "a")
            until(lambda: call.job)
            blocker.cancel()
        self.assertEqual((call.result(), list(Path().glob("*.imported"))), ("1", []))
