"""Fits a line, and saves when it is stopped. Files tell the test how far each rank is."""
# mypy: allow-untyped-defs, allow-untyped-calls, allow-subclassing-any
import argparse
import os
import signal
import sys
import time
from pathlib import Path


def note(event):
    with open(f"{event}.{os.environ.get('RANK', '0')}", "a") as file:
        print(os.getpid(), file=file)


if os.environ.get("GPURUN_RESUME"):
    sys.exit(note("resumed"))

import torch  # noqa: E402
import torch.distributed as dist  # noqa: E402


def stall():
    """Keeps a new worker from settling in until the loop has heard of the stop."""
    while not (Path("signals.0").exists() or Path("saving.0").exists()):
        time.sleep(0.01)


class Points(torch.utils.data.Dataset):
    stalls = False

    def __len__(self):
        return 200_000

    def __getitem__(self, index):
        x = torch.tensor([index % 10 / 10])
        return x, 3 * x + 1

    def __setstate__(self, state):
        if state["stalls"]:
            stall()


def outlive_the_other_rank():
    dist.barrier(dist.new_group(backend="gloo"))
    if dist.get_rank() == 1:
        note("failed")
        os._exit(3)
    while not Path("failed.1").exists():
        time.sleep(0.01)
    time.sleep(1)  # in which a launcher would see the failure
    dist.barrier(dist.new_group([0], backend="gloo", use_local_synchronization=True))


def save(model, options):
    note("saving")
    if options.regroup:
        dist.barrier(dist.new_group(backend="gloo"))
    if options.one_fails:
        outlive_the_other_rank()
    time.sleep(1)  # as a large model would take, and in which a dead worker would raise
    print("writing the checkpoint", flush=True)
    torch.save(model.state_dict(), f"saved.{os.environ.get('RANK', '0')}.ckpt")


def train(rank, options):
    if rank is not None:
        os.environ["RANK"] = str(rank)
    elif "RANK" in os.environ:
        dist.init_process_group("gloo")
    note("started")
    signals: list[None] = []

    def stopped():
        return signals

    if options.style == "term":
        signal.signal(signal.SIGTERM, lambda *_: signals.append(note("signals")))
    elif options.style == "helper":
        import gpurun
        gpurun.install()
        stopped = gpurun.should_stop  # noqa: F811

    model, points = torch.nn.Linear(1, 1), Points()
    loader = torch.utils.data.DataLoader(
        points, num_workers=2, multiprocessing_context=options.workers)
    try:
        if options.between_epochs:
            points.stalls = True
            os.register_at_fork(after_in_child=stall)
        batches = iter(loader)
        if options.between_epochs:
            note("ready")
        for step, (x, y) in enumerate(batches):
            if step == 2 and not options.between_epochs:  # each worker has delivered
                note("ready")
            model.zero_grad()
            (model(x) - y).square().sum().backward()
            for weight in model.parameters():
                weight.data -= 0.1 * weight.grad
            time.sleep(0.05)
            if stopped():
                return save(model, options)
    except KeyboardInterrupt:
        if options.style != "interrupt":
            raise
        save(model, options)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("style", choices=["interrupt", "term", "helper"])
    parser.add_argument("--workers", choices=["fork", "spawn", "forkserver"], default="fork")
    parser.add_argument("--children", type=int, help="ranks for torch.multiprocessing.spawn")
    parser.add_argument("--between-epochs", action="store_true", help="be ready as workers start")
    parser.add_argument("--regroup", action="store_true", help="the save makes a process group")
    parser.add_argument("--one-fails", action="store_true", help="rank 1 fails while rank 0 saves")
    arguments = parser.parse_args()
    if arguments.children:
        torch.multiprocessing.spawn(train, (arguments,), arguments.children)
    else:
        train(None, arguments)
