"""talk.py interrupt|term: is train.py with a Python child to talk to, as with a simulator.

It has no DataLoader, so only its being on a GPU tells it from a launcher. Its save needs the child.
"""

import signal
import subprocess
import sys
import time
from pathlib import Path

import torch

from train import save

ECHO = "import sys\nfor line in sys.stdin: print(line, end='', flush=True)"


def ask(child: "subprocess.Popen[str]", question: str) -> None:
    assert child.stdin and child.stdout
    print(question, file=child.stdin, flush=True)
    while (answer := child.stdout.readline()) != question + "\n":  # a stop may leave one unread
        if not answer:
            sys.exit("the child has gone")


def train(saver: str) -> None:
    stop = []
    if saver == "term":
        signal.signal(signal.SIGTERM, lambda number, _: stop.append(number))
    weights = torch.randn(8, 8, device="cuda")
    child = subprocess.Popen([sys.executable, "-c", ECHO], text=True,
                             stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    try:
        while not stop:
            ask(child, "step")
            weights += 0.001
            Path("training.0").touch()
            time.sleep(0.05)
    except KeyboardInterrupt:
        if saver != "interrupt":
            raise
    time.sleep(0.5)  # in which a signal to the child would have ended it
    ask(child, "state")
    save(weights)


if __name__ == "__main__":
    train(sys.argv[1])
