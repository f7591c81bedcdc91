"""--snapshot with editable installs, uv and Hydra."""

import subprocess
import sys
from pathlib import Path

import gpurun
from test_libraries import read, shell
from test_support import Case, history, hold, jobs, project, snapshots, until

PACKAGE = """
    [project]
    name = "mine"
    version = "1"
    scripts = {train = "mine:main"}
"""
SETUPTOOLS = PACKAGE + """
    [build-system]
    requires = []
    build-backend = "setuptools.build_meta"
"""
UV = PACKAGE + """
    [build-system]
    requires = ["uv_build"]
    build-backend = "uv_build"
"""
MODULE = "def main():\n    print('word: old')\n"
IGNORED = ".venv\n*.egg-info\n"

APP = """
    import logging, hydra
    from hydra.core.hydra_config import HydraConfig

    @hydra.main(version_base=None, config_path="conf", config_name="config")
    def main(config):
        import model
        logging.info(f"{config.word} {model.word}")
        open(HydraConfig.get().runtime.output_dir + "/model.pt", "w").write(str(config.x))

    if __name__ == "__main__":
        main()
"""
HYDRA = {"app.py": APP, "model.py": "word = 'old'", "conf/config.yaml": "word: old\nx: 0"}


def edit(*files):
    for path in map(Path, files):
        path.write_text(path.read_text().replace("old", "edited"))


class Tests(Case):
    def check_old_code_runs(self, module, *commands):
        holder = hold(2)
        queued = [gpurun.submit(command, snapshot=True) for command in commands]
        edit(module)
        holder.cancel()
        for job in queued:
            self.assertEqual(job.wait(), 0, job.logs())
            self.assertIn("word: old", job.logs())
        until(lambda: not snapshots())

    def check_editable(self, module):
        project({"pyproject.toml": SETUPTOOLS, module: MODULE, ".gitignore": IGNORED,
                 "scripts/train.py": "import mine; mine.main()"})
        shell(f"{sys.executable} -m venv --without-pip --system-site-packages .venv; "
              ".venv/bin/python -m pip install -q --no-index --no-build-isolation -e .")
        self.check_old_code_runs(module, [".venv/bin/python", "scripts/train.py"],
                                 [str(Path(".venv/bin/train").absolute())])
        self.assertIn("word: edited", shell(".venv/bin/train"))

    def test_an_editable_install_by_a_path(self):
        self.check_editable("src/mine/__init__.py")

    def test_an_editable_install_by_a_finder(self):
        self.check_editable("mine/__init__.py")

    def test_an_install_that_cannot_be_mapped(self):
        self.check_editable("src/mine/__init__.py")
        self.assertIn("python -I ignores PYTHONPATH, so the editable install",
                      shell("gpurun --snapshot .venv/bin/python -I scripts/train.py"))

    def test_uv_run_leaves_the_environment_alone(self):
        project({"pyproject.toml": UV, "src/mine/__init__.py": MODULE, ".gitignore": IGNORED})
        shell(f"uv sync --offline --python {sys.executable}")
        installed = read(".venv/lib/*/site-packages/mine.pth")
        self.check_old_code_runs("src/mine/__init__.py", ["uv", "run", "--offline", "train"])
        self.assertEqual(read(".venv/lib/*/site-packages/mine.pth"), installed)
        self.assertIn("word: edited", shell(".venv/bin/train"))

    def test_uv_run_with_no_environment_yet(self):
        project({"pyproject.toml": UV, "src/mine/__init__.py": MODULE, ".gitignore": IGNORED})
        self.check_old_code_runs("src/mine/__init__.py",
                                 ["uv", "run", "--offline", "--python", sys.executable, "train"])
        self.assertFalse(Path(".venv").exists())

    def test_hydras_output_directories(self):
        project(HYDRA)
        holder = hold(2)
        shell("gpurun -d --snapshot python app.py x=7; gpurun -d --snapshot --each x=1,2 "
              "python app.py x={x} hydra.job.chdir=true hydra.run.dir=outputs/sweep/{x}")
        edit("model.py", "conf/config.yaml")
        holder.cancel()
        shell("gpurun --wait 2 3")
        self.assertEqual(read("outputs/*/*/model.pt"), ["7", "1", "2"])
        self.assertEqual([log.split(" - ")[1] for log in read("outputs/*/*/app.log")],
                         ["old old\n"] * 3)
        self.assertEqual(len(read("outputs/*/*/.hydra/config.yaml")), 3)

    def test_hydras_launcher(self):
        project(HYDRA)
        holder = hold(2)
        app = subprocess.Popen([sys.executable, "app.py", "-m", "hydra/launcher=gpurun", "x=1,2",
                                "hydra.launcher.snapshot=true", "hydra.sweeper.max_batch_size=1"])
        self.addCleanup(app.kill)
        until(lambda: jobs("waiting"))
        edit("model.py")
        holder.cancel()
        self.assertEqual(app.wait(), 0)
        self.assertEqual(read("multirun/*/*/*/model.pt"), ["1", "2"])
        self.assertEqual([log.split(" - ")[1] for log in read("multirun/*/*/*/app.log")],
                         ["old old\n"] * 2)
        until(lambda: not snapshots())

    def test_hydras_outputs_are_no_changes(self):
        project(HYDRA)
        shell("gpurun --max-parallel 1 --each x=1,2 python app.py x={x} hydra.run.dir=exp/{x}")
        self.assertEqual([(j["dirty"], j["changed"]) for j in history() if j["run"]],
                         [(False, [])] * 2)
