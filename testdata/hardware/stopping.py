"""Checks that each way of stopping real training code lets it save."""

from __future__ import annotations

import fcntl
import os
import select
import signal
import socket
import sys
import termios

from rig import HERE, Rig, require

TRAIN = str(HERE / "train.py")


def job_for(rig: Rig, *args: str) -> tuple[str, ...]:
    """With no GPU, these checks still tell how this kernel's signals and /proc behave."""
    return rig.on_card(*args) if rig.usable() else ("gpurun", "-q", "-n", "0", *args)


def start_training(rig: Rig, *args: str, ranks: int = 1) -> str:
    job = rig.submit(*job_for(rig, *args))
    rig.until("training", lambda: all(rig.exists(f"training.{n}") for n in range(ranks)), job)
    return job


def saved(rig: Rig, ranks: int = 1) -> str:
    for rank in range(ranks):
        require(rig.exists(f"saved.{rank}"), f"rank {rank} ended without saving")
    return "it saved" if rig.usable() else "it saved, but had no GPU"


def stopped_as(rig: Rig, job: str, state: str) -> None:
    record = rig.ended(job)
    require(record["state"] == state, f"it ended as {record['state']}, not {state}")


def cancel(rig: Rig, saver: str) -> str:
    job = start_training(rig, sys.executable, TRAIN, saver)
    rig.run("gpurun", "--cancel", job)
    stopped_as(rig, job, "cancelled")
    return saved(rig)


def time_limit(rig: Rig, saver: str) -> str:
    # Nobody knows how long PyTorch takes to start here, so the limit is shortened afterwards.
    job = start_training(rig, "--time", "1h", sys.executable, TRAIN, saver)
    rig.run("gpurun", "--amend", job, "--time", "1s")
    stopped_as(rig, job, "timed_out")
    return saved(rig)


def ctrl_c(rig: Rig, saver: str) -> str:
    keyboard, terminal = os.openpty()
    command = [word for word in job_for(rig, sys.executable, TRAIN, saver) if word != "-q"]
    try:
        program = rig.start(*command, stdin=terminal, stdout=terminal, stderr=terminal,
                            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0))

        def screen() -> bytes:
            with program.out.open("ab") as copy:
                while select.select([keyboard], [], [], 0)[0]:
                    copy.write(os.read(keyboard, 4096))
            return program.out.read_bytes()

        def over() -> bool:
            screen()
            return program.process.poll() is not None

        rig.until("training", lambda: over() or rig.exists("training.0"))
        require(not over(), "it ended before training")
        os.write(keyboard, b"\x03")
        rig.until("the warning", lambda: b"Ctrl-C" in screen())
        os.write(keyboard, b"\x03")
        rig.until("it to stop", over)
    finally:
        os.close(keyboard)
        os.close(terminal)
    code = program.process.returncode
    require(code == -signal.SIGINT, f"gpurun ended with {code}, and not of SIGINT")
    return saved(rig)


def preempt(rig: Rig, saver: str) -> str:
    ordinary = rig.on_card("sh", "-c", "test ! -e saved.0 || touch in-order")
    job = start_training(rig, "--preemptible", sys.executable, TRAIN, saver)
    rig.run(*ordinary)
    saved(rig)
    require(rig.exists("in-order"), "the other job started before the save")
    stopped_as(rig, job, "succeeded")
    require(rig.exists("resumed.0"), "it did not run again")
    require((rig.dir / "resumed.0").read_text() == "1", "it ran again without GPURUN_RESUME")
    return "it saved, gave way and ran again"


def child(rig: Rig, saver: str) -> str:
    job = rig.submit(*rig.on_card(sys.executable, str(HERE / "talk.py"), saver))
    rig.until("training", lambda: rig.exists("training.0"), job)
    rig.run("gpurun", "--cancel", job)
    stopped_as(rig, job, "cancelled")
    return saved(rig) + ", and its child still answered"


def torchrun(rig: Rig, saver: str) -> str:
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    # --standalone would look up the host's name, and there may be no network.
    job = start_training(
        rig, sys.executable, "-m", "torch.distributed.run", "--nproc_per_node=2",
        "--max_restarts=1", "--master_addr=127.0.0.1", f"--master_port={port}", TRAIN, saver,
        ranks=2)
    rig.run("gpurun", "--cancel", job)
    stopped_as(rig, job, "cancelled")
    require(not any(rig.dir.glob("resumed.*")), "the launcher started its ranks again")
    return saved(rig, ranks=2) + ", on both ranks"
