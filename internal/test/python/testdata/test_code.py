"""Which code a call or a job from Python runs, and what its record says."""

import os
import subprocess
import sys
from pathlib import Path

import gpurun
from test_support import Case, history, hold, project, snapshots, together, until

MODEL = """
    import os

    def train(name):
        os.makedirs("saved", exist_ok=True)
        with open(f"saved/{name}", "w") as file:
            file.write(open("table.csv").read())
        return "old"
"""


def load():
    project({"src/model.py": MODEL, "table.csv": "first"})
    sys.path.insert(0, os.path.abspath("src"))
    import model
    return model


def edit():
    path = Path("src/model.py")
    path.write_text(path.read_text().replace("old", "edited"))


def ask_for_snapshots():
    settings = Path(os.environ["XDG_CONFIG_HOME"], "gpurun/config.toml")
    settings.parent.mkdir(parents=True)
    settings.write_text("snapshot = true")


class Tests(Case):
    def test_a_call_says_that_its_module_changed(self):
        model, holder = load(), hold(2)
        with gpurun.Executor() as pool:
            call = pool.submit(model.train, "a")
            until(lambda: call.job)
            edit()
            holder.cancel()
            self.assertEqual(call.result(), "edited")
        log = subprocess.check_output(["gpurun", "--logs", "2.1"], text=True)
        self.assertIn("src/model.py changed while job 2.1 waited", log)
        self.assertEqual([(j["changed"], j["dirty"]) for j in history() if j["run"]],
                         [(["src/model.py"], True)])

    def test_so_does_one_that_was_not_yet_queued(self):
        model = load()
        with together(), gpurun.Executor() as pool:
            call = pool.submit(model.train, "a")
            submitted = Path("../clock")
            submitted.touch()
            while os.stat("src/model.py").st_ctime <= submitted.stat().st_ctime + 0.02:
                edit()  # until the file's time, which moves in steps, shows it
            self.assertIsNone(call.job)
        self.assertEqual([j["changed"] for j in history() if j["run"]], [["src/model.py"]])

    def test_all_calls_share_one_snapshot(self):
        model = load()
        with gpurun.Executor(snapshot=True) as pool:
            call = pool.submit(model.train, "a")
            edit()
            self.assertEqual(call.result(), "old")
            self.assertEqual(Path("saved/a").read_text(), "first")
            Path("table.csv").write_text("second")
            self.assertEqual(pool.submit(model.train, "b").result(), "old")
            self.assertEqual(Path("saved/b").read_text(), "second")
        self.assertEqual({j["dirty"] for j in history()}, {False})
        until(lambda: not snapshots())

    def test_the_setting_and_its_overruling(self):
        ask_for_snapshots()
        model, holder = load(), hold(2)
        command = [sys.executable, "-c", "import src.model; print(src.model.train('c'))"]
        jobs = [gpurun.submit(command), gpurun.submit(command, snapshot=False)]
        with gpurun.Executor() as pinned, gpurun.Executor(snapshot=False) as free:
            calls = [pool.submit(model.train, "a") for pool in (pinned, free)]
            edit()
            holder.cancel()
        self.assertEqual([call.result() for call in calls], ["old", "edited"])
        for job, word in zip(jobs, ["old", "edited"]):
            self.assertEqual(job.wait(), 0)
            self.assertEqual(job.logs(), f"{word}\n")
