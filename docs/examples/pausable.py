"""Pause in place: gpurun -d python pausable.py [STEPS], then gpurun --borrow ID COMMAND"""

import sys

import gpurun
import torch


def train(steps: int) -> None:
    model = torch.nn.Linear(8192, 8192).to("cuda")
    optimizer = torch.optim.Adam(model.parameters())

    def move(device: str) -> None:
        model.to(device)
        for state in optimizer.state.values():
            for name in ("exp_avg", "exp_avg_sq"):
                state[name] = state[name].to(device)
        torch.cuda.empty_cache()
        print("moved to", device, flush=True)

    with gpurun.GpuPauseServer() as server:
        for step in range(1, steps + 1):
            server.check(offload=lambda: move("cpu"), reload=lambda: move("cuda"))
            model(torch.randn(64, 8192, device="cuda")).square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()
            if step % 100 == 0:
                print("step", step, flush=True)


if __name__ == "__main__":
    train(int(sys.argv[1]) if len(sys.argv) > 1 else 100_000)
