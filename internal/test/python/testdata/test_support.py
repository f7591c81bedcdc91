"""What the tests share. python_test.go runs each in a Bed, as Tests.test_NAME."""

import faulthandler
import json
import math
import os
import subprocess
import sys
import textwrap
import time
import unittest
from pathlib import Path
from unittest import mock

import gpurun

PATIENCE = 60


class Case(unittest.TestCase):
    def setUp(self):
        faulthandler.dump_traceback_later(5 * PATIENCE, exit=True)

    def start(self, source, **options):
        """A script in a session of its own, which reads our lines and whose lines we read."""
        Path("script.py").write_text("import gpurun, os, sys, time, test_support\n"
                                     + textwrap.dedent(source))
        script = subprocess.Popen([sys.executable, "-u", "script.py"], stdin=subprocess.PIPE,
                                  stdout=subprocess.PIPE, text=True, bufsize=1,
                                  start_new_session=True, **options)
        self.addCleanup(script.kill)
        return script


def until(done, patience=PATIENCE):
    deadline = time.monotonic() + patience
    while not (result := done()):
        assert time.monotonic() < deadline, gpurun.status()
        time.sleep(0.03)
    return result


def jobs(state=None):
    return [job for job in gpurun.status()["jobs"] if state in (None, job["state"])]


def history():
    return json.loads(subprocess.check_output(["gpurun", "--history", "--json"]))["jobs"]


def spools():
    return list(Path(os.environ["XDG_STATE_HOME"]).glob("gpurun/calls-*"))


def hold(num):
    """A job that has its GPUs until it is cancelled."""
    job = gpurun.submit(["sleep", "1000"], num=num)
    until(lambda: job.status()["state"] == "running")
    return job


def together():
    """The calls of this block share a sweep, however slow the machine is."""
    return mock.patch.multiple("gpurun._dispatcher", _LULL=math.inf, _LONGEST_GATHERING=math.inf)


def gate(name):
    """A call that says that it has started, and returns its GPUs once NAME.open exists."""
    Path(f"{name}.started").touch()
    while not os.path.exists(f"{name}.open"):
        time.sleep(0.02)
    return os.environ["CUDA_VISIBLE_DEVICES"]


def reached(name):
    until(Path(f"{name}.started").exists)


def let_through(name):
    Path(f"{name}.open").touch()


def project(files):
    """Commits these files in a directory of their own, and moves there."""
    for name, text in files.items():
        path = Path("project", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
    os.chdir("project")
    subprocess.run(["sh", "-ec", "git init -q; git add -A; "
                    "git -c user.name=n -c user.email=n@example.com commit -qm first"], check=True)


def snapshots():
    return list(Path(os.environ["XDG_STATE_HOME"]).glob("gpurun/*/snapshots/*/holds"))
