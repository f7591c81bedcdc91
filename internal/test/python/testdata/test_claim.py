import ctypes
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path
from unittest import mock

import gpurun
from test_support import Case, history, hold, jobs, until

FAKE_CUDA = """
static int started;
int cuInit(unsigned flags) { started = 1; return 0; }
int cuDeviceGetCount(int *count) { *count = 2; return started ? 0 : 3; }
"""


def use_gpu():
    with open(os.environ["FAKE_GPUS"], "a") as scenario:
        print("process", os.environ["CUDA_VISIBLE_DEVICES"], os.getpid(), 5000, file=scenario)


class Tests(Case):
    def test_variables_come_and_go(self):
        socket.setdefaulttimeout(1)
        os.environ["CUDA_VISIBLE_DEVICES"] = "1"
        before = dict(os.environ)
        with gpurun.acquire(name="mine") as claim:
            self.assertEqual((claim.gpus, gpurun.job_id()), ([1], str(claim.job.id)))
            self.assertEqual(os.environ["CUDA_DEVICE_ORDER"], "PCI_BUS_ID")
            self.assertEqual([(j["name"], j["gpus"]) for j in jobs("running")], [("mine", [1])])
            self.assertRaisesRegex(gpurun.Error, "release", gpurun.acquire)
        claim.release()
        self.assertEqual((dict(os.environ), jobs()), (before, []))
        del os.environ["CUDA_VISIBLE_DEVICES"]
        with self.assertRaises(KeyError), gpurun.acquire(2):
            self.assertEqual(os.environ["CUDA_VISIBLE_DEVICES"], "0,1")
            raise KeyError
        self.assertEqual([j["state"] for j in history()], ["succeeded", "failed"])

    def test_work_that_it_queues_does_not_wait_for_its_gpu(self):
        with gpurun.acquire(force=0), gpurun.Executor() as pool:
            self.assertEqual(pool.submit(os.getenv, "CUDA_VISIBLE_DEVICES").result(), "1")

    def test_it_has_a_port_and_a_share_that_its_calls_do_not_inherit(self):
        with gpurun.acquire(mem="10G"), gpurun.Executor() as pool:
            self.assertEqual(os.environ["GPURUN_MEMORY_MIB"], "10240")
            self.assertIn("per_process_memory_fraction", os.environ["PYTORCH_ALLOC_CONF"])
            self.assertIsNone(pool.submit(os.getenv, "PYTORCH_ALLOC_CONF").result())
            port = pool.submit(os.getenv, "MASTER_PORT").result()
            self.assertNotEqual(int(port), int(os.environ["MASTER_PORT"]))

    def test_it_waits_its_turn_and_says_why(self):
        other = hold(2)
        self.assertRaisesRegex(gpurun.Error, "gave up", gpurun.acquire, no_wait=True)
        self.assertRaisesRegex(gpurun.Error, "gpurun: .*3", gpurun.acquire, 3)
        self.assertRaisesRegex(TypeError, "retry", gpurun.acquire, retry=1)
        script = self.start("sys.stderr = sys.stdout; print(gpurun.acquire(2).gpus)")
        self.assertIn("waiting", script.stdout.readline())
        self.assertEqual([j["name"] for j in until(lambda: jobs("waiting"))], ["script.py"])
        other.cancel()
        self.assertIn("[0, 1]\n", script.communicate()[0])
        self.assertEqual((jobs(), history()[-1]["state"]), ([], "succeeded"))

    def test_the_error_says_why_though_gpurun_is_slow_to_exit(self):
        hold(2)
        slow = Path("slow").absolute()
        slow.write_text('#!/bin/sh\ngpurun "$@"; code=$?; sleep 1; exit $code\n')
        slow.chmod(0o755)
        with mock.patch("gpurun._binary.program", return_value=str(slow)):
            self.assertRaisesRegex(gpurun.Error, "gave up", gpurun.acquire, no_wait=True)
            # A quiet job is cancelled without a word, and an old warning is not the reason.
            slow.write_text("#!/bin/sh\necho warning >&2; until [ -e read ]; do sleep 0.02; done\n"
                            "exit 143\n")
            with mock.patch("gpurun._claim.relay", lambda _: Path("read").touch()):
                self.assertRaisesRegex(gpurun.Error, "code 143", gpurun.acquire)

    def test_a_waiter_that_is_interrupted_or_killed_leaves_the_queue(self):
        hold(2)
        for how in (signal.SIGINT, signal.SIGKILL):
            script = self.start("sys.stderr = sys.stdout; gpurun.acquire()")
            self.assertIn("waiting", script.stdout.readline())
            until(lambda: jobs("waiting"))
            os.killpg(script.pid, how)
            until(lambda: not jobs("waiting"))

    def test_it_survives_ctrl_c_and_children_but_not_kill_9(self):
        script = self.start("""
            import signal
            signal.signal(signal.SIGINT, lambda *_: os.write(1, b"interrupted\\n"))
            with gpurun.acquire():
                if os.fork() == 0:
                    sys.exit()
                os.wait()
                if os.fork() == 0:
                    os.setsid()
                    print("forked")
                time.sleep(1000)
        """)
        script.stdout.readline()
        for _ in range(2):
            os.killpg(script.pid, signal.SIGINT)
            self.assertEqual(script.stdout.readline(), "interrupted\n")
        self.assertEqual(len(jobs("running")), 1)
        script.kill()
        until(lambda: not jobs())
        self.assertEqual((history()[0]["state"], history()[0]["exit_code"]), ("lost", None))

    def test_the_verdict_is_only_what_it_knows(self):
        pooled = "import multiprocessing as m; p = m.get_context('fork').Pool(1)\n"
        pooled += "p.apply(get); p.close(); p.join()"
        stopped = "get(); gpurun.install(); os.kill(os.getpid(), 15); assert gpurun.should_stop()"
        for source, state, code in [
                ("get()", "succeeded", 0), ("get(); 1 / 0", "failed", 1), (stopped, "failed", 143),
                ("get(); sys.exit(3)", "lost", None), ("get(); os._exit(0)", "lost", None),
                (pooled, "lost", None),
                ("with gpurun.acquire(): sys.exit(3)", "failed", 3),
                ("with gpurun.acquire(): sys.exit()", "succeeded", 0),
                ("claim = gpurun.acquire()\ntry: 1 / 0\nfinally: claim.release()", "failed", 1)]:
            self.start("def get(): gpurun.acquire()\n" + source).wait()
            until(lambda: not jobs())
            job = max(history(), key=lambda job: job["id"])
            self.assertEqual((job["state"], job["exit_code"], job["command"][1:]),
                             (state, code, ["-u", "script.py"]), source)
        self.assertEqual(gpurun.status()["warnings"], [])
        again = subprocess.run(["gpurun", "--rerun", "2"], text=True, capture_output=True)
        self.assertIn("start that program again", again.stderr)

    def test_the_callers_secrets_stay_masked(self):
        subprocess.run([sys.executable, "-c", "import gpurun; gpurun.acquire()", "--token",
                        "hunter2hunter2"])
        self.assertEqual(history()[0]["command"][-2], "--token")
        for path in Path(os.environ["GPURUN_DIR"]).rglob("*.json*"):
            self.assertNotIn(b"hunter2", path.read_bytes(), path)

    def test_asking_again_gives_the_same_claim(self):
        claim = gpurun.acquire()
        self.assertIs(gpurun.acquire(num=1), claim)
        self.assertRaisesRegex(gpurun.Error, "with --num=1; ask for the same", gpurun.acquire, 2)
        claim.job.cancel()
        until(lambda: gpurun.acquire() is not claim)
        self.assertEqual((len(jobs("running")), os.environ["CUDA_VISIBLE_DEVICES"]), (1, "0"))

    def test_its_memory_is_the_jobs_and_then_keeps_the_gpu(self):
        with gpurun.acquire(force=0) as claim:
            use_gpu()
            until(lambda: claim.job.status()["memory_used_mib"] == 5000)
            self.assertEqual(gpurun.status()["gpus"][0]["processes"], [])
        self.assertEqual(gpurun.submit(["true"], force=0, no_wait=True).wait(), 75)
        self.assertEqual(gpurun.status()["gpus"][0]["state"], "outside")

    def test_a_job_with_no_gpu_can_acquire_one(self):
        job = gpurun.submit([sys.executable, "-c", "import gpurun; print(gpurun.acquire(2).gpus)"],
                            num=0)
        self.assertEqual(job.wait(), 0, job.logs())
        self.assertIn("[0, 1]\n", job.logs())

    def test_a_claim_that_is_cancelled_says_so(self):
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        with gpurun.acquire() as claim:
            self.assertFalse(gpurun.should_stop(0))
            claim.job.cancel()
            until(lambda: os.environ["CUDA_VISIBLE_DEVICES"] == "")
            self.assertTrue(gpurun.should_stop(0))
        with gpurun.acquire(2):
            self.assertFalse(gpurun.should_stop(0))

    def test_it_refuses_once_cuda_has_started(self):
        subprocess.run(["gcc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-xc", "-", "-o",
                        "libcuda.so.1"], input=FAKE_CUDA, text=True, check=True)
        cuda = ctypes.CDLL("./libcuda.so.1")
        gpurun.acquire().release()
        cuda.cuInit(0)
        self.assertRaisesRegex(gpurun.Error, "CUDA has already started", gpurun.acquire)
        self.assertEqual(jobs(), [])
