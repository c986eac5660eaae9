"""Writes forking.pt, a script with a fork, a branch, state and a write that no schema shows."""

import torch


def double(x: torch.Tensor) -> torch.Tensor:
    return x * 2


class Forking(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.calls = 0

    def forward(self, x: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        doubled = torch.jit.fork(double, x)
        self.calls += 1
        result = torch.jit.wait(doubled) + 1 + self.calls
        target.data.mul_(2)
        return -result if bool(result.sum() > 30) else result


torch.jit.script(Forking()).save("forking.pt")
