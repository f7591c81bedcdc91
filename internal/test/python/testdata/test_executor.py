import concurrent.futures as futures
import contextlib
import functools
import os
import resource
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import gpurun
from test_support import (Case, gate, history, hold, jobs, let_through, reached, spools, together,
                          until)


def divide(a, b):
    return a / b


def blocked_signals():
    return signal.pthread_sigmask(signal.SIG_BLOCK, [])


def fail_once():
    assert gpurun.resuming()
    return "second"


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def raise_then_die():
    if not gpurun.resuming():
        raise KeyError("first")
    die()


def until_stopped():
    gpurun.install()
    Path("stoppable.started").touch()
    while not gpurun.should_stop():
        time.sleep(0.02)
    return "half done"


def stop_once():
    gpurun.install()
    if not gpurun.resuming():
        os.kill(os.getpid(), signal.SIGTERM)
    return "half done" if gpurun.should_stop() else "all done"


def return_too_much():
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
    return bytes(2 << 20)


class Awkward(Exception):
    def __init__(self, a, b):
        super().__init__(a)


def raise_awkward():
    raise Awkward("cannot be loaded", 2)


def alone():
    os.mkdir("alone")
    time.sleep(0.2)  # for another call to trip over it
    os.rmdir("alone")


def waiters():
    return processes("gpurun", b"--wait")


def processes(name, argument=b""):
    """The pids of this Bed's processes whose name starts so."""
    found, mark = set(), f"TESTBED={os.environ['TESTBED']}\0".encode()
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (process / "comm").read_text().startswith(name) and (
                    mark in (process / "environ").read_bytes()
                    and argument in (process / "cmdline").read_bytes()):
                found.add(int(process.name))
    return found


class Tests(Case):
    def test_each_call_is_a_job_on_its_own_gpu(self):
        with gpurun.Executor() as pool:
            self.assertIsInstance(pool, futures.Executor)
            a, b = (pool.submit(functools.partial(gate), name=name) for name in "ab")
            reached("a"), reached("b")
            until(lambda: a.running() and b.running())
            self.assertFalse(a.cancel())
            self.assertEqual([j["name"] for j in jobs("running") if j["run"]], ["gate", "gate"])
            for path in [*spools(), *spools()[0].rglob("*")]:
                self.assertEqual(path.stat().st_mode & 0o077, 0, path)
            let_through("b")
            self.assertIs(next(futures.as_completed([a, b])), b)
            let_through("a")
            self.assertEqual({a.result(), b.result()}, {"0", "1"})
            self.assertEqual([path for path in spools()[0].rglob("*") if path.is_file()], [])
            self.assertEqual(list(pool.map(divide, [2, 9, 4], [1, 3, 1])), [2, 3, 4])
            self.assertNotEqual(*(pool.submit(os.getpid).result() for _ in "12"))
        self.assertEqual((jobs(), spools()), ([], []))
        self.assertRaises(RuntimeError, pool.submit, int)

    def test_exceptions_come_back(self):
        with gpurun.Executor() as pool:
            zero, awkward, lock, exited, gone = (pool.submit(*call) for call in [
                (divide, 1, 0), (raise_awkward,), (threading.Lock,), (sys.exit, 3), (os._exit, 0)])
            self.assertRaises(TypeError, pool.submit, id, threading.Lock())
        self.assertIsInstance(zero.exception(), ZeroDivisionError)
        self.assertIn("return a / b", str(zero.exception().__cause__))
        self.assertEqual(zero.job.status()["state"], "failed")
        self.assertIn("ZeroDivisionError", zero.job.logs())
        self.assertIsInstance(awkward.exception(), gpurun.JobError)
        self.assertIn("Awkward: cannot be loaded", str(awkward.exception().__cause__))
        self.assertRaisesRegex(TypeError, "pickle", lock.result)
        self.assertRaisesRegex(gpurun.JobError, "exit code 3", exited.result)
        self.assertRaisesRegex(gpurun.JobError, "without returning", gone.result)

    def test_only_the_last_attempt_counts(self):
        with gpurun.Executor(retry=1) as pool:
            mended, killed = pool.submit(fail_once), pool.submit(raise_then_die)
        self.assertEqual(mended.result(), "second")
        self.assertRaisesRegex(gpurun.JobError, "raise_then_die .*(KILL|137)", killed.result)

    def test_a_kill_is_seen_while_its_sweep_goes_on(self):
        with gpurun.Executor(name="one sweep") as pool:
            with together():
                slow, killed = pool.submit(gate, "slow"), pool.submit(die)
            self.assertEqual(killed.exception().record["exit_code"], 137)
            let_through("slow")
        self.assertIsNone(slow.exception())

    def test_a_stopped_call_has_not_succeeded(self):
        with gpurun.Executor(time="1s") as pool:
            self.assertRaisesRegex(gpurun.JobError, "timed out", pool.submit(until_stopped).result)
        Path("stoppable.started").unlink(missing_ok=True)
        with gpurun.Executor() as pool:
            call = pool.submit(until_stopped)
            reached("stoppable")
            until(lambda: call.job).cancel()
            self.assertRaisesRegex(gpurun.JobError, "cancelled", call.result)

    def test_a_call_that_is_stopped_from_outside_is_retried(self):
        with gpurun.Executor(retry=1) as pool:
            self.assertEqual(pool.submit(stop_once).result(), "all done")

    def test_a_pickle_that_does_not_fit_is_removed(self):
        limit = resource.getrlimit(resource.RLIMIT_FSIZE)
        with gpurun.Executor() as pool:
            pool.submit(int).result()
            resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limit[1]))
            self.assertRaises(OSError, pool.submit, len, bytes(2 << 20))
            resource.setrlimit(resource.RLIMIT_FSIZE, limit)
            self.assertIsInstance(pool.submit(return_too_much).exception(), gpurun.JobError)
            self.assertEqual([path for path in spools()[0].rglob("*") if path.is_file()], [])
            self.assertEqual(pool.submit(len, "ab").result(), 2)

    def test_refusals(self):
        with gpurun.Executor(num=3) as pool:
            self.assertRaisesRegex(gpurun.Error, "gpurun: .*3", pool.submit(int).result)
        self.assertRaisesRegex(TypeError, "each", gpurun.Executor, each="a=1")
        sys.modules["cloudpickle"] = None
        with gpurun.Executor() as pool:
            self.assertRaisesRegex(gpurun.Error, "install cloudpickle", pool.submit, lambda: 1)
        script = self.start("""
            sys.modules["cloudpickle"] = None
            def train(): pass
            gpurun.Executor().submit(train)
        """, stderr=subprocess.STDOUT)
        self.assertRegex(script.communicate()[0], "gpurun.Error: train .*install cloudpickle")

    def test_cancel_and_shutdown(self):
        with gpurun.Executor(num=2) as pool:
            with together():
                a, b, c, d = (pool.submit(gate, name) for name in "abcd")
            reached("a")
            until(lambda: b.job)
            self.assertTrue(b.cancel() and b.cancel() and b.cancelled())
            self.assertEqual(futures.wait([b]).done, {b})
            until(lambda: [(j["id"], j["run"]) for j in history()] == [(b.job.id, b.job.run)])
            let_through("a")
            reached("c")
            pool.shutdown(wait=False, cancel_futures=True)
            let_through("c")
        self.assertEqual((a.result(), c.result(), d.cancelled()), ("0,1", "0,1", True))
        self.assertEqual(sorted(map(str, Path().glob("*.started"))), ["a.started", "c.started"])
        self.assertEqual((jobs(), spools()), ([], []))

    def test_a_sweep_that_is_cancelled_or_killed_fails_its_calls(self):
        hold(2)
        with gpurun.Executor() as pool:
            call = pool.submit(int)
            gpurun.Job(until(lambda: call.job).id).cancel()
            self.assertRaisesRegex(gpurun.JobError, "cancelled", call.result)
            others = processes("gpurun-keeper")
            call = pool.submit(int)
            until(lambda: call.job)
            os.kill((processes("gpurun-keeper") - others).pop(), signal.SIGKILL)
            self.assertRaises(gpurun.JobError, call.result)

    def test_a_running_call_outlives_the_processes_that_follow_it(self):
        with gpurun.Executor(num=2) as pool:
            with together():
                running, waiting = pool.submit(gate, "a"), pool.submit(gate, "b")
            reached("a")
            first = until(waiters).pop()
            os.kill(first, signal.SIGKILL)
            until(lambda: waiters() - {first})
            for keeper in processes("gpurun-keeper"):
                os.kill(keeper, signal.SIGKILL)
            let_through("a")
            self.assertEqual(running.result(), "0,1")
            self.assertRaises(gpurun.JobError, waiting.result)
        self.assertEqual((jobs(), spools(), gpurun.status()["warnings"]), ([], [], []))

    def test_a_thousand_calls_cost_a_few_processes(self):
        hold(2)
        before = processes("gpurun")
        with gpurun.Executor() as pool:
            calls = [pool.submit(int, n) for n in range(1000)]
            until(lambda: calls[0].job)
            for _ in range(8):  # too far apart to come together
                calls.append(pool.submit(int))
                time.sleep(0.2)
            self.assertLessEqual(len(jobs("waiting")), 4)
            self.assertLessEqual(len(processes("gpurun") - before), 12)
            pool.shutdown(cancel_futures=True)
        self.assertTrue(all(call.cancelled() for call in calls))
        self.assertEqual(jobs("waiting"), [])

    def test_max_parallel_holds_across_sweeps(self):
        with gpurun.Executor(max_parallel=1) as pool:
            calls = [pool.submit(alone) for _ in "12"]
            until(lambda: calls[0].job)
            calls += [pool.submit(alone) for _ in "34"]
        self.assertEqual([call.exception() for call in calls], [None] * 4)

    def test_a_script_that_ends_waits_for_its_calls(self):
        self.assertEqual(self.start("gpurun.Executor().submit(os.mkdir, 'made')").wait(), 0)
        self.assertEqual((os.path.isdir("made"), jobs(), spools()), (True, [], []))

    def test_ctrl_c_leaves_no_job(self):
        calls = "calls = [pool.submit(test_support.gate, name) for name in 'abcde']"
        for source in (f"with gpurun.Executor() as pool: {calls}",
                       f"with gpurun.Executor() as pool: {calls}; calls[0].result()",
                       f"pool = gpurun.Executor(); {calls}; calls[0].result()"):
            script = self.start(source)
            reached("a"), reached("b")
            os.killpg(script.pid, signal.SIGINT)
            self.assertEqual(script.wait(), -signal.SIGINT)
            self.assertEqual((jobs(), spools()), ([], []))
            self.assertFalse(os.path.exists("c.started"))
            os.unlink("a.started"), os.unlink("b.started")

    def test_ctrl_c_is_left_to_the_main_thread_and_still_reaches_calls(self):
        with gpurun.Executor() as pool:
            self.assertFalse(pool.submit(blocked_signals).result())
            thread, = (t for t in threading.enumerate() if t.name == "gpurun-executor")
            status = Path(f"/proc/self/task/{thread.native_id}/status").read_text()
        blocked = int(status.split("SigBlk:")[1].split()[0], 16)
        self.assertTrue(blocked & 1 << signal.SIGINT - 1)

    def test_a_controller_that_is_cancelled_takes_its_calls_along(self):
        controller = gpurun.submit([sys.executable, "-c", "import gpurun, test_support; "
                                    "list(gpurun.Executor().map(test_support.gate, 'abc'))"], num=0)
        reached("a"), reached("b")
        controller.cancel()
        self.assertEqual(controller.wait(), 143)
        self.assertEqual((jobs(), spools()), ([], []))
        self.assertFalse(os.path.exists("c.started"))

    def test_kill_9_leaves_no_job_despite_a_forked_child(self):
        script = self.start("""
            pool = gpurun.Executor()
            pool.submit(int).result()
            calls = [pool.submit(test_support.gate, name) for name in "abc"]
            test_support.until(lambda: calls[-1].job)
            if os.fork():
                print("forked")
            time.sleep(1000)
        """)
        script.stdout.readline()
        reached("a"), reached("b")
        script.kill()
        until(lambda: not jobs() and not spools())
        self.assertFalse(os.path.exists("c.started"))
