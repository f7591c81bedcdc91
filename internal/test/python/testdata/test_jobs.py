import datetime
import os
import pickle
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import gpurun
from test_support import Case, hold, jobs, until


class Tests(Case):
    def test_a_job_from_start_to_end(self):
        first = hold(2)
        job = gpurun.submit(["sh", "-c", 'echo "$CUDA_VISIBLE_DEVICES $0"; exit 125', "a b"],
                            force=[1], time=datetime.timedelta(hours=2), name="-x", retry=None)
        self.assertEqual([j["id"] for j in jobs()], [first.id, job.id])
        status = job.status()
        self.assertEqual((status["state"], status["name"], status["time_limit_seconds"]),
                         ("waiting", "-x", 7200))
        with self.assertRaises(TimeoutError):
            job.wait(timeout=0.1)
        first.cancel()
        self.assertEqual((first.wait(), job.wait(), job.wait(timeout=0)), (143, 125, 125))
        self.assertEqual(job.logs(), "1 a b\n")
        job.cancel()
        self.assertEqual(gpurun.Job(job.id).status()["state"], "failed")
        self.assertNotIn(b"GPURUN_DIR", pickle.dumps(job))

    def test_a_sweep_after_a_shell_command(self):
        first = gpurun.submit("echo ready >file", num=0)
        sweep = gpurun.submit("echo {a}{b} $(cat file)", each={"a": [1, 2], "b": range(2)},
                              after=[first])
        self.assertEqual(sweep.wait(), 0)
        self.assertIn("20 ready\n", gpurun.Job(sweep.id, 3).logs())
        self.assertEqual(sweep.status()["runs"], 4)

    def test_a_task_that_saves_after_a_kill_has_not_succeeded(self):
        source = """if True:
            import gpurun, os, sys, time
            gpurun.install()
            unclosed = open("saved", "a")
            open("ready", "w")
            while not gpurun.resuming() and not gpurun.should_stop():
                time.sleep(0.02)
            unclosed.write("x")
            sys.exit(0)
        """
        for retry, code, saved in (0, 143, "x"), (1, 0, "xxx"):
            job = gpurun.submit([sys.executable, "-c", source], retry=retry)
            dependant = gpurun.submit(["true"], after=job)
            until(Path("ready").exists)
            os.kill(until(lambda: job.status()["pid"]), signal.SIGTERM)
            self.assertEqual((job.wait(), dependant.wait(), Path("saved").read_text()),
                             (code, code, saved))
            self.assertIn("stopped by a SIGTERM from outside", job.logs())
            os.unlink("ready")

    def test_a_refusal_has_gpuruns_words(self):
        for options, words in [({"num": 3}, "3"), ({"time": 90}, "--time"), ({"nmu": 1}, "nmu")]:
            with self.assertRaisesRegex(gpurun.Error, "gpurun: .*" + words):
                gpurun.submit(["true"], **options)
        for method in ("wait", "status", "logs", "cancel"):
            with self.assertRaisesRegex(gpurun.Error, "no job 99"):
                getattr(gpurun.Job(99), method)()
        self.assertEqual(jobs(), [])

    def test_an_installed_package_finds_its_own_binary(self):
        site = Path("prefix/lib/python3/site-packages").absolute()
        shutil.copytree(gpurun.__path__[0], site / "gpurun")

        def run():
            return subprocess.run([sys.executable, "-c", "import gpurun; gpurun.status()"],
                                  env={**os.environ, "PATH": "/absent", "PYTHONPATH": str(site)},
                                  stderr=subprocess.PIPE, text=True)

        if not Path(sys.executable).with_name("gpurun").exists():
            self.assertIn("put it on PATH", run().stderr)
        os.mkdir("prefix/bin")
        os.symlink(shutil.which("gpurun"), "prefix/bin/gpurun")
        self.assertEqual(run().returncode, 0)

    def test_a_job_with_nothing_installed_can_hand_out_calls(self):
        del os.environ["PYTHONPATH"]
        job = gpurun.submit([sys.executable, "-c", "import gpurun; pool = gpurun.Executor(); "
                             "print('got', pool.submit(pow, 2, 5).result())"], num=0)
        self.assertEqual(job.wait(), 0, job.logs())
        self.assertIn("got 32\n", job.logs())
