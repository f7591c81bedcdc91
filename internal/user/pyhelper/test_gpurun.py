"""Tests that need no binary. `go test` runs them, as does `python3 -m unittest`."""

from __future__ import annotations

import os
import queue
import socket
import subprocess
import sys
import tempfile
import textwrap
import threading
import time
import unittest
from pathlib import Path
from typing import Callable
from unittest import mock

import gpurun
from gpurun import _pause_server

PATIENCE = 60.0


class Case(unittest.TestCase):
    def setUp(self) -> None:
        scratch = tempfile.TemporaryDirectory(dir="/tmp")  # short enough for a socket
        self.addCleanup(scratch.cleanup)
        self.dir = Path(scratch.name)
        self.stack = self.dir / ".gpu_owner_stack"
        env = {k: v for k, v in os.environ.items() if not k.startswith("GPURUN_")}
        env.update(HOME=scratch.name, PYTHONPATH=os.path.dirname(os.path.abspath(__file__)))
        self.addCleanup(mock.patch.stopall)
        mock.patch.object(_pause_server, "_SOCKET_DIR", scratch.name).start()
        mock.patch.object(_pause_server, "_RECHECK_SECONDS", 0.05).start()
        self.addCleanup(os.environ.update, dict(os.environ))
        self.addCleanup(os.environ.clear)
        os.environ.clear()
        os.environ.update(env)

    def script(self, source: str, **env: str) -> None:
        prelude = "import gpurun, os, signal, threading, time\n"
        done = subprocess.run([sys.executable, "-B", "-c", prelude + textwrap.dedent(source)],
                              env={**os.environ, **env}, timeout=PATIENCE, capture_output=True)
        self.assertEqual(done.returncode, 0, done.stderr.decode())


class Importing(Case):
    def test_every_name_is_there_and_only_the_used_are_loaded(self) -> None:
        self.script("""
            import sys
            assert not {"socket", "subprocess", "concurrent.futures"} & set(sys.modules)
            assert {"GpuPauseServer", "atomic_path", "gpu_pause_client", "gpu_pause_context",
                    "install", "job_id", "latest_checkpoint", "managed", "resuming",
                    "should_stop"} <= set(gpurun.__all__) <= set(dir(gpurun))
            assert all(callable(getattr(gpurun, name)) for name in gpurun.__all__)
            assert not hasattr(gpurun, "absent")
        """)


class Stopping(Case):
    def test_outside_gpurun_nothing_is_touched(self) -> None:
        self.script("""
            assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
            assert not (gpurun.managed() or gpurun.resuming() or gpurun.should_stop())
            assert gpurun.job_id() is None
        """)
        self.assertEqual(os.listdir(self.dir), [])

    def test_stop_file_and_marker(self) -> None:
        self.script("""
            stop = os.environ["GPURUN_STOP_FILE"]
            assert gpurun.managed() and gpurun.resuming() and gpurun.job_id() == "12.3"
            assert not gpurun.should_stop()
            open(stop, "w").close()
            assert not gpurun.should_stop(3600)
            assert gpurun.should_stop(0)
            os.unlink(stop)
            assert gpurun.should_stop(0)
        """, GPURUN_JOB_ID="12.3", GPURUN_RESUME="1", GPURUN_STOP_FILE=f"{self.dir}/job/stop")
        self.assertEqual(os.listdir(self.dir / "job"), ["stop.resumable"])
        self.assertEqual((self.dir / "job").stat().st_mode & 0o777, 0o700)

    def test_a_marker_that_cannot_be_made_is_no_error(self) -> None:
        self.script("assert not gpurun.should_stop()", GPURUN_STOP_FILE="/dev/null/job/stop")

    def test_sigterm_from_either_thread_with_and_without_a_handler(self) -> None:
        for threaded in (False, True):
            for handler in (False, True):
                with self.subTest(threaded=threaded, handler=handler):
                    self.script(f"""
                        from concurrent.futures import ThreadPoolExecutor
                        pool, seen = ThreadPoolExecutor(1), []
                        def ask():
                            if {threaded}:
                                return pool.submit(gpurun.should_stop).result()
                            return gpurun.should_stop()
                        if {handler}:
                            signal.signal(signal.SIGTERM, lambda *_: seen.append(1))
                        assert not ask()
                        child = os.fork()
                        if child == 0:
                            time.sleep(0 if {handler} else 30)
                            os._exit(0)
                        os.kill(child, signal.SIGTERM)
                        assert os.waitpid(child, 0)[1] == (0 if {handler} else signal.SIGTERM)
                        assert not ask()
                        signal.raise_signal(signal.SIGTERM)
                        assert ask() and gpurun.should_stop()
                        assert len(seen) == {handler}
                    """)


class Checkpoints(Case):
    def test_a_file_appears_whole_or_not_at_all(self) -> None:
        path = self.dir / "model.pt"
        with gpurun.atomic_path(path) as temporary:
            self.assertEqual(Path(temporary).name, "model.pt")
            Path(temporary).write_text("good")
            self.assertIsNone(gpurun.latest_checkpoint(self.dir))
        with self.assertRaises(KeyboardInterrupt), gpurun.atomic_path(path) as temporary:
            Path(temporary).write_text("half")
            raise KeyboardInterrupt
        with self.assertRaises(FileNotFoundError), gpurun.atomic_path(path):
            pass
        self.assertEqual(path.read_text(), "good")
        self.assertEqual(os.listdir(self.dir), ["model.pt"])

    def test_a_directory_replaces_a_directory(self) -> None:
        for name in ("first", "second"):
            with gpurun.atomic_path(f"{self.dir}/run/last/") as temporary:
                os.mkdir(temporary)
                Path(temporary, name).touch()
        self.assertEqual(os.listdir(self.dir / "run"), ["last"])
        self.assertEqual(os.listdir(self.dir / "run/last"), ["second"])

    def test_latest(self) -> None:
        run = self.dir / "run[1]"
        self.assertIsNone(gpurun.latest_checkpoint(run))
        run.mkdir()
        (run / "dangling").symlink_to("nowhere")
        times = {"z.pt": 1, "s-9.pt": 2, "s-10.pt": 2, "log": 3, ".s.pt": 9, "s.pt.tmp": 9,
                 "s.tmp.pt": 9, "tmp-checkpoint-5": 9, "s.part": 9}
        for name, when in times.items():
            (run / name).touch()
            os.utime(run / name, (when, when))
        self.assertEqual(gpurun.latest_checkpoint(run), str(run / "log"))
        self.assertEqual(gpurun.latest_checkpoint(run, "*.pt"), str(run / "s-10.pt"))
        self.assertIsNone(gpurun.latest_checkpoint(run, ".*"))

    def test_latest_skips_what_the_trainer_has_not_finished(self) -> None:
        def save(step: int, *files: str) -> str | None:
            (self.dir / f"checkpoint-{step}").mkdir()
            for name in files:
                (self.dir / f"checkpoint-{step}" / name).touch()
            return gpurun.latest_checkpoint(self.dir)

        self.assertIsNone(save(1, "training_args.bin"))
        self.assertEqual(save(2, "model.safetensors"), f"{self.dir}/checkpoint-2")  # no Trainer's
        whole = save(3, "trainer_state.json")
        self.assertEqual(whole, f"{self.dir}/checkpoint-3")
        self.assertEqual(save(4, "trainer_state.json", "checkpoint-is-incomplete.txt"), whole)
        self.assertEqual(save(5, "model.safetensors"), whole)
        self.assertEqual(gpurun.latest_checkpoint(self.dir, "*/*.json"),
                         f"{whole}/trainer_state.json")


class Pausing(Case):
    def setUp(self) -> None:
        super().setUp()
        self.events: queue.Queue[str] = queue.Queue()
        mock.patch.object(_pause_server, "warn").start()

    def train(self, offload: Callable[[], object] | None = None,
              reload: Callable[[], object] | None = None) -> str:
        server, done = gpurun.GpuPauseServer(), threading.Event()

        def loop() -> None:
            while not done.wait(0.005):
                server.check(offload or (lambda: self.events.put("offload")),
                             reload or (lambda: self.events.put("reload")))

        thread = threading.Thread(target=loop)
        thread.start()
        self.addCleanup(thread.join)
        self.addCleanup(server.close)
        self.addCleanup(done.set)
        return server.socket_path

    def push(self, pid: int) -> None:
        with self.stack.open("a") as stack:
            stack.write(f"{pid}:{self.dir}/absent.sock\n")

    def expect(self, *events: str) -> None:
        self.assertEqual(tuple(self.events.get(timeout=PATIENCE) for _ in events), events)

    def spawn(self, source: str) -> subprocess.Popen[str]:
        prelude = ("import gpurun._pause_server, sys, time\n"
                   "gpurun._pause_server._RECHECK_SECONDS = 0.05\n"
                   f"gpurun._pause_server._SOCKET_DIR = {str(self.dir)!r}\n")
        child = subprocess.Popen([sys.executable, "-uBc", prelude + textwrap.dedent(source)],
                                 stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.addCleanup(child.communicate)
        self.addCleanup(child.kill)
        assert child.stdout
        self.assertEqual(child.stdout.readline(), "ready\n")
        return child

    def test_replies(self) -> None:
        path = self.train()
        self.push(os.getppid())
        self.assertEqual(os.stat(path).st_mode & 0o777, 0o600)
        for command, reply in [("status", "running"), ("resume", "not_paused"), ("PAUSE", "ok"),
                               ("pause", "already_paused"), ("Status", "paused"),
                               ("dance", "unknown_command"), ("resume", "ok"),
                               ("status", "running")]:
            self.assertEqual(gpurun.gpu_pause_client(command, path, PATIENCE), reply)
        self.expect("offload", "reload")

    def test_names_and_cleanup(self) -> None:
        pid = os.getpid()
        with gpurun.GpuPauseServer() as first, gpurun.GpuPauseServer(register=False) as second:
            self.assertEqual(second.socket_path, f"{self.dir}/gpu_pause.{pid}.1.sock")
            self.assertEqual(self.stack.read_text(), f"{pid}:{self.dir}/gpu_pause.{pid}.sock\n")
            self.assertEqual(gpurun.gpu_pause_client("status"), "running")
            with self.assertRaises(OSError):
                gpurun.GpuPauseServer(first.socket_path)
        self.assertEqual(os.listdir(self.dir), [self.stack.name])
        self.assertEqual(self.stack.read_text(), "")

    def test_a_stale_socket_is_replaced_but_a_file_is_not(self) -> None:
        with socket.socket(socket.AF_UNIX) as stale:
            stale.bind(f"{self.dir}/stale")
        gpurun.GpuPauseServer(self.dir / "stale").close()
        with self.assertRaises(OSError):
            gpurun.GpuPauseServer(self.stack)

    def test_a_forked_child_leaves_the_server_alone(self) -> None:
        self.script("""
            server = gpurun.GpuPauseServer(os.path.expanduser("~/s"))
            if os.fork() == 0:
                raise SystemExit
            os.wait()
            assert gpurun.gpu_pause_client("status") == "running"
        """)
        self.assertFalse((self.dir / "s").exists())

    def test_silent_and_vanishing_peers(self) -> None:
        with gpurun.GpuPauseServer() as server, socket.socket(socket.AF_UNIX) as silent:
            silent.connect(server.socket_path)
            with self.assertRaises(socket.timeout):
                gpurun.gpu_pause_client("pause", server.socket_path, 0.2)
            self.assertEqual(gpurun.gpu_pause_client("status"), "running")
            self.assertFalse(server.check(self.fail, self.fail))

    def test_the_top_of_the_stack_resumes_itself(self) -> None:
        self.assertEqual(gpurun.gpu_pause_client("pause", self.train()), "ok")
        self.expect("offload", "reload")

    def test_a_failed_offload_is_undone(self) -> None:
        path = self.train(offload=mock.Mock(side_effect=MemoryError("full")))
        self.assertRegex(gpurun.gpu_pause_client("pause", path), "^error.*full")
        self.expect("reload")

    def test_a_failed_reload_is_tried_again(self) -> None:
        reload = mock.Mock(side_effect=[MemoryError("busy"), None])
        path = self.train(reload=reload)
        self.push(os.getppid())
        gpurun.gpu_pause_client("pause", path)
        self.assertRegex(gpurun.gpu_pause_client("resume", path), "^error.*busy")
        self.assertIn(gpurun.gpu_pause_client("resume", path), ("ok", "not_paused"))
        self.assertEqual(reload.call_count, 2)

    def test_a_dead_pauser_frees_a_server_under_a_bystander(self) -> None:
        path = self.train()
        self.train()
        pauser = self.spawn(f"""
            server = gpurun.GpuPauseServer()
            assert gpurun.gpu_pause_client("pause", {path!r}) == "ok"
            print("ready")
            sys.stdin.read()
        """)
        self.expect("offload")
        pauser.kill()
        self.expect("reload")

    def test_the_owner_stays_paused_until_the_last_borrower_ends(self) -> None:
        path = self.train()
        middle = self.spawn("""
            with gpurun.gpu_pause_context(lambda: None, lambda: None) as borrower:
                print("ready")
                while True:
                    borrower.check()
                    time.sleep(0.005)
        """)
        self.expect("offload")
        last = self.spawn("""
            with gpurun.gpu_pause_context():
                print("ready")
                sys.stdin.readline()
        """)
        middle.kill()
        middle.wait()
        time.sleep(0.3)  # several looks at the stack, none of which may resume it
        self.assertEqual(gpurun.gpu_pause_client("status", path), "paused")
        assert last.stdin
        print(file=last.stdin, flush=True)
        self.assertEqual(last.wait(PATIENCE), 0)
        self.expect("reload")

    def test_the_context_resumes_the_owner_after_an_exception(self) -> None:
        path = self.train()
        self.script(f"""
            import gpurun._pause_server
            gpurun._pause_server._SOCKET_DIR = {str(self.dir)!r}
            try:
                with gpurun.gpu_pause_context():
                    assert gpurun.gpu_pause_client("status", {path!r}) == "paused"
                    raise KeyError
            except KeyError:
                assert gpurun.gpu_pause_client("status", {path!r}) == "running"
        """)
        self.expect("offload", "reload")

    def test_the_context_needs_no_owner(self) -> None:
        with gpurun.gpu_pause_context() as borrower:
            self.assertFalse(borrower.check())


if __name__ == "__main__":
    unittest.main()
