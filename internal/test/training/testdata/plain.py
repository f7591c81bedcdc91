"""A loop without PyTorch, which saves when it is stopped. It leaves the same files as loop.py."""
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from typing import Callable, List

style, keeps = sys.argv[1], sys.argv[2:]
rank = os.environ.get("RANK", "0")
signals: List[int] = []


def note(event: str) -> None:
    with open(f"{event}.{rank}", "a") as file:
        print(os.getpid(), file=file)


def hear(number: int, _: object) -> None:
    note("signals")
    signals.append(number)


def save(step: Callable[[], object]) -> None:
    note("saving")
    time.sleep(1)
    step()  # what the loop depends on must still be there
    print("." * (3 << 20) if "loud" in keeps else "", "writing the checkpoint", flush=True)
    note("saved")
    os.rename(f"saved.{rank}", f"saved.{rank}.ckpt")


def make_step() -> Callable[[], object]:
    if "idle-child" in keeps:
        idle = subprocess.Popen(["sleep", "1000"])
        return lambda: idle.poll() is None or sys.exit("the child has gone")
    if "commands" in keeps:
        return lambda: subprocess.run(["sleep", "0.3"], check=True)
    if "pool" in keeps:
        pool = multiprocessing.get_context("fork").Pool(2)
        return lambda: pool.map(time.sleep, [0.05, 0.05])
    if "python-child" in keeps:
        echo = "import sys\nfor line in sys.stdin: print(line, end='', flush=True)"
        child = subprocess.Popen([sys.executable, "-c", echo],
                                 stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        return lambda: ask(child)
    return lambda: None


def ask(child: "subprocess.Popen[bytes]") -> None:
    assert child.stdin and child.stdout
    child.stdin.write(b"hello\n")
    child.stdin.flush()
    if not child.stdout.readline():
        sys.exit("the child has gone")


def main() -> None:
    if os.environ.get("GPURUN_RESUME"):
        return note("resumed")
    note("started")
    if "gpu" in keeps:
        with open(os.environ["FAKE_GPUS"], "a") as driver:
            print("process", os.environ["CUDA_VISIBLE_DEVICES"], os.getpid(), 100, file=driver)
    step = make_step()
    if style == "term":
        signal.signal(signal.SIGTERM, hear)
    try:
        step()
        note("ready")
        while not signals:
            step()
            time.sleep(0.01)
    except KeyboardInterrupt:
        pass
    save(step)


main()
