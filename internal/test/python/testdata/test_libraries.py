"""The recipes of docs/python.md, as they are written there, and more with the same libraries."""

import os
import re
import subprocess
from pathlib import Path

import gpurun
from test_support import PATIENCE, Case, history, hold, jobs, spools, until

PAGE = (Path(__file__).parents[4] / "docs/python.md").read_text()

DDP = """
import os, torch
torch.distributed.init_process_group("gloo")
total = torch.ones(1)
torch.distributed.all_reduce(total)
open("rank" + os.environ["RANK"], "w").write(str(int(total)))
torch.distributed.destroy_process_group()
"""

MODEL = """
import lightning, torch

class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(2, 1)

    def training_step(self, batch):
        open(f"rank{self.global_rank}", "w").write(str(self.trainer.world_size))
        return self.layer(batch).sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)

def batches():
    return torch.utils.data.DataLoader(torch.ones(4, 2))
"""

# Two runs return only if they run at once.
APP = """
import glob, logging, os, hydra, gpurun, test_support
from hydra.core.hydra_config import HydraConfig

@hydra.main(version_base=None, config_path=".", config_name="config")
def main(config):
    if config.lr < 0:
        raise ValueError("negative")
    open(f"{config.lr}.started", "w").close()
    test_support.until(lambda: len(glob.glob("*.started")) == 2)
    logging.info(f"lr {config.lr} on {os.environ['CUDA_VISIBLE_DEVICES']}")

if __name__ == "__main__":
    main()
"""


# What a call must be able to do with the classes and functions of its script.
SAVING = """
import multiprocessing, sys, torch

class Net(torch.nn.Linear):
    pass

def square(x):
    return x * x

def save(path):
    torch.save(Net(1, 1), path)
    with multiprocessing.get_context("fork").Pool(1) as workers:
        return workers.map(square, [2, 3])

def loads(path):
    return type(torch.load(path, weights_only=False)) is Net
"""

SAVING_APP = SAVING + """
import hydra

@hydra.main(version_base=None)
def main(config):
    if config.x == 0:
        sys.exit(0)
    assert save("net.pt") == [4, 9] and "hydra/launcher=gpurun" in sys.argv

if __name__ == "__main__":
    main()
    print("loaded", loads("net.pt"))
"""


def shell(command, code=0):
    done = subprocess.run(["sh", "-ec", command], text=True, stdin=subprocess.DEVNULL,
                          stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    assert done.returncode == code, done.stdout
    return done.stdout


def commands(heading):
    section = PAGE.split(f"### {heading}\n")[1].split("\n### ")[0]
    return re.findall(r"```sh\n(.*?)```", section, re.S)


def read(pattern):
    return [path.read_text() for path in sorted(Path().glob(pattern))]


def write_files(others):
    shown = dict(re.findall(r"```python\n# (\S+)\n(.*?)```", PAGE, re.S))
    for name, text in {**shown, **others}.items():
        Path(name).write_text(text)


class Tests(Case):
    def setUp(self):
        super().setUp()
        write_files({"ddp.py": DDP, "model.py": MODEL, "app.py": APP, "config.yaml": "lr: 1"})

    def test_first_examples(self):
        self.assertRegex(shell("python first.py"), r"^(\S+ ran on GPU [01]\n){3}$")
        shown = dict(re.findall(r"```console\n\$ (.*?)\n(.*?)```", PAGE, re.S))
        for command in "python guarded.py --epochs 3", "python chain.py":
            self.assertEqual(shell(command).strip(), shown[command].strip())
        self.assertRegex(shell("python failing.py"), r"JobError\('train \(job .*timed out")

    def test_the_counter_goes_on_where_it_was_stopped(self):
        Path("checkpoints").mkdir()
        Path("checkpoints/last").write_text("7")
        job = gpurun.submit(["python", "count.py"])
        until(lambda: list(Path(os.environ["XDG_STATE_HOME"]).rglob("stop.resumable")))
        job.cancel()
        job.wait()
        self.assertIn("starting at step 7\n", job.logs())
        self.assertIn(f"saved step {read('checkpoints/last')[0]}\n", job.logs())

    def test_a_scripts_classes_and_tensors_come_back(self):
        script = self.start("""
            import dataclasses, torch
            @dataclasses.dataclass
            class Result:
                weights: torch.Tensor
            class Diverged(Exception): pass
            def diverge(): raise Diverged
            with gpurun.acquire(), gpurun.Executor() as pool:
                result = pool.submit(lambda x: Result(x * 2), torch.ones(3)).result()
                error = pool.submit(diverge).exception()
            print(type(result) is Result, result.weights.sum().item(), type(error) is Diverged)
        """)
        self.assertEqual(script.communicate()[0], "True 6.0 True\n")

    def test_torchrun(self):
        shell(*commands("torchrun"))
        self.assertEqual(read("rank?"), ["2", "2"])

    def test_lightning(self):
        shell(*commands("Lightning"))
        self.assertEqual(read("rank?"), ["2", "2"])
        self.assertTrue(list(Path("runs/1").rglob("*.ckpt")))

    def test_lightning_starts_its_ranks_inside_a_call(self):
        script = self.start("""
            def fit():
                import fit
                return fit.trainer.global_rank
            print(gpurun.Executor(2).submit(fit).result())
        """)
        self.assertEqual(script.communicate()[0], "0\n")
        self.assertEqual(read("rank?"), ["2", "2"])

    def test_hydra_launcher(self):
        shell(*commands("Hydra"))
        logs = "".join(read("multirun/*/*/[01]/app.log"))
        self.assertRegex(logs, r"^.*lr 0.001 on (.)\n.*lr 0.0001 on (?!\1).\n$")
        self.assertEqual(len(list(Path().glob("multirun/*/*"))), 1)
        self.assertEqual({(j["name"], j["state"]) for j in history()}, {("app", "succeeded")})

    def test_hydra_in_a_job_with_a_failing_run(self):
        os.environ["PYTHONPATH"] = os.path.dirname(__file__)  # the launcher comes with the job
        said = shell("gpurun -n 0 python app.py -m hydra/launcher=gpurun hydra.launcher.retry=1 "
                     "hydra.launcher.force=[0,1] hydra.launcher.num=1 lr=-1,1,2", code=1)
        self.assertIn('raise ValueError("negative")', said)
        self.assertEqual(sorted((j["state"], j["attempts"]) for j in history() if j["run"]),
                         [("failed", 2), ("succeeded", 1), ("succeeded", 1)])

    def test_hydra_runs_save_and_exit(self):
        Path("app.py").write_text(SAVING_APP)
        said = shell("python app.py -m hydra/launcher=gpurun hydra.launcher.num=2 +x=0,1")
        self.assertIn("loaded True", said)
        self.assertEqual({job["state"] for job in history()}, {"succeeded"})

    def test_the_real_pytorch_is_imported_early(self):
        script = self.start("""
            import torch
            def draw():
                early = "--early" in open("/proc/self/cmdline").read()
                return early and gc.get_freeze_count() > 100_000, torch.rand(1).item()
            import gc
            if __name__ == "__main__":
                with gpurun.Executor(2) as pool, test_support.together():
                    calls = [pool.submit(draw) for _ in range(3)]
                early, numbers = zip(*(call.result() for call in calls))
                print(early[1:], len(set(numbers)))
        """)
        self.assertEqual(script.communicate()[0], "(True, True) 3\n")

    def test_hydra_under_each(self):
        shell(*commands("Hydra under `--each`"))
        self.assertRegex("|".join(read("outputs/1.[12]/app.log")), r"0.001 on .\n\|.*0.0001 on")

    def test_optuna(self):
        self.assertIn("\n6 {'lr': ", shell("python search.py"))
        self.assertEqual([j["state"] for j in history() if j["run"]], ["succeeded"] * 6)

    def test_server(self):
        Path("serve.py").write_text("import gpurun, time\nassert gpurun.resuming()\n"
                                    "print('serving', flush=True)\ntime.sleep(1000)")
        start, stop = commands("A server that is left running")
        server = gpurun.Job(int(shell(start).split()[-1]))
        until(lambda: "serving" in server.logs())
        self.assertIn("serving", shell(stop))
        self.assertEqual(server.wait(), 143)

    def test_jupyter(self):
        from jupyter_client.manager import start_new_kernel
        kernel, client = start_new_kernel(startup_timeout=PATIENCE)

        def cell(source, on_output=lambda: None):
            shown = []

            def show(message):
                if message["msg_type"] == "stream":
                    shown.append(message["content"]["text"])
                    on_output()

            reply = client.execute_interactive(source, output_hook=show, stop_on_error=False)
            return "".join(shown) + reply["content"].get("ename", "")

        other = hold(2)
        self.assertRegex(cell(*read("notebook.py"), other.cancel), r"(?s)waiting.*\[0\]\n$")
        self.assertEqual(cell("import time; print(1, end='', flush=True); time.sleep(1000)",
                              kernel.interrupt_kernel), "1KeyboardInterrupt")
        self.assertEqual(cell(*read("notebook.py")), "[0]\n")
        self.assertEqual([j["name"] for j in jobs("running")], ["notebook"])
        self.assertIn("[4, 9] True\n", cell(
            SAVING + "print(gpurun.Executor().submit(save, 'net.pt').result(), loads('net.pt'))"))
        self.assertIn("0.001 ran on GPU 1\n", cell(*read("first.py")))
        cell("call = gpurun.Executor().submit(lambda: time.sleep(1000))")
        until(lambda: any(j["run"] for j in jobs("running")))
        kernel.shutdown_kernel()
        until(lambda: not jobs() and not spools())
