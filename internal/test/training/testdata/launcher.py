"""Starts two ranks as DeepSpeed's launcher does, and at a signal or a failure ends them all."""
import os
import signal
import subprocess
import sys
import time

ranks = [
    subprocess.Popen(sys.argv[1:], start_new_session=True,
                     env={**os.environ, "RANK": rank, "LOCAL_RANK": rank})
    for rank in "01"
]


def end(*_: object) -> None:
    for rank in ranks:
        if rank.poll() is None:
            os.killpg(rank.pid, signal.SIGKILL)
    sys.exit(1)


signal.signal(signal.SIGINT, end)
signal.signal(signal.SIGTERM, end)
while not all(rank.poll() == 0 for rank in ranks):
    if any(rank.poll() for rank in ranks):
        end()
    time.sleep(0.05)
