"""The recipes of docs/python.md that train, as they are written: each is stopped and goes on."""

import os
import signal
import subprocess
from pathlib import Path

import gpurun
from test_libraries import commands, read, shell, write_files
from test_support import Case, until

# It notes each step. Until the file "finish" exists, steps are slow, so that a stop comes first.
MODEL = """
import os, time, torch

class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(2, 1)

    def forward(self, x):
        with open("steps" + os.environ.get("RANK", "0"), "a") as steps:
            print(os.getpid(), file=steps)
        time.sleep(0 if os.path.exists("finish") else 0.5)
        return {"loss": self.layer(x).square().mean()}

def dataset():
    return [{"x": torch.ones(2)}] * 64
"""


def steps(rank=0):
    """The pid that has made each."""
    return [int(line) for line in "".join(read(f"steps{rank}")).split()]


def submit(heading):
    return gpurun.Job(int(shell(commands(heading)[0]).split()[-1]))


class Tests(Case):
    def setUp(self):
        super().setUp()
        write_files({"model.py": MODEL})
        os.environ.update(HF_HUB_OFFLINE="1", ACCELERATE_USE_CPU="true", OMP_NUM_THREADS="1")

    def await_attempt(self, job, number):
        def training():
            self.assertIsNone(job.status().get("ended"), job.logs())
            return len(set(steps())) == number
        until(training, patience=240)

    def finish(self, job, attempts):
        Path("finish").touch()
        self.assertEqual((job.wait(), job.status()["attempts"]), (0, attempts), job.logs())

    def test_trainer_is_preempted_stopped_and_resumed(self):
        job = submit("Hugging Face's Trainer")
        self.await_attempt(job, 1)
        self.assertEqual(gpurun.submit(["true"], num=2).wait(), 0)
        self.assertTrue(gpurun.latest_checkpoint("out"), job.logs())
        self.await_attempt(job, 2)
        os.kill(steps()[-1], signal.SIGTERM)
        self.assertEqual(job.wait(), 143, job.logs())
        self.assertFalse(os.path.exists("final"))

        job = gpurun.Job(int(shell(f"gpurun --rerun {job}").split()[-1]))
        self.await_attempt(job, 3)
        self.finish(job, attempts=1)
        self.assertTrue(os.path.exists("final/model.safetensors"))
        # The Trainer may save between a step's gradients and its update, and so repeat the step.
        self.assertIn(len(steps()), (500, 501, 502))

    def test_accelerate_is_preempted_and_resumed(self):
        job = submit("accelerate")
        self.await_attempt(job, 1)
        self.assertEqual(gpurun.submit(["true"], num=2).wait(), 0)
        self.await_attempt(job, 2)
        self.finish(job, attempts=2)
        self.assertEqual((len(steps(0)), len(steps(1))), (500, 500))

    def test_uv_run_is_stopped_and_saves(self):
        os.environ.update(UV_OFFLINE="1", UV_PYTHON_DOWNLOADS="never",
                          UV_CACHE_DIR=os.path.abspath("cache"))
        os.environ["PYTHONPATH"] = ""  # the package comes with the job
        subprocess.run(["uv", "init", "--quiet", "--bare", "--name", "project"], check=True)
        Path("train.py").write_text(
            "import gpurun, sys, time\ngpurun.install()\nopen('ready', 'w')\n"
            "while not gpurun.should_stop(): time.sleep(0.02)\n"
            "time.sleep(0.5)\nopen('saved', 'w').write(sys.prefix)")
        job = submit("uv")
        until(Path("ready").exists)
        job.cancel()
        self.assertEqual((job.wait(), read("saved")), (143, [os.path.abspath(".venv")]), job.logs())
