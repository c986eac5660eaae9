"""Writes the TorchScript modules that the tests load."""

import io
import zipfile

import torch


def double(x: torch.Tensor) -> torch.Tensor:
    return x * 2


class Forking(torch.nn.Module):
    """Has a fork, a branch, state and a write that no schema shows."""

    def __init__(self) -> None:
        super().__init__()
        self.calls = 0

    def forward(self, x: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        doubled = torch.jit.fork(double, x)
        self.calls += 1
        result = torch.jit.wait(doubled) + 1 + self.calls
        target.data.mul_(2)
        return -result if bool(result.sum() > 30) else result


class Patches(torch.nn.Module):
    """A vision transformer's block. Its trace computes shapes from tensor constants."""

    def __init__(self) -> None:
        super().__init__()
        self.embed = torch.nn.Conv2d(1, 8, 4, stride=4)
        self.norm = torch.nn.LayerNorm(8)
        self.heads = torch.nn.Linear(8, 24)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        x = self.norm(self.embed(images).flatten(2).transpose(1, 2))
        batch, length, width = x.shape
        q, k, v = self.heads(x).reshape(batch, length, 3, 2, width // 2).permute(2, 0, 3, 1, 4)
        mixed = (q @ k.transpose(-1, -2)).softmax(-1) @ v
        return mixed.transpose(1, 2).reshape(batch, length, width) @ x.transpose(1, 2)


class Scaled(torch.nn.Module):
    """Has the ops whose factor tch cannot pass."""

    @torch.jit.export
    def add(self, a: torch.Tensor, b: torch.Tensor, _c: torch.Tensor) -> torch.Tensor:
        return torch.add(a, b, alpha=0.3)

    @torch.jit.export
    def sub(self, a: torch.Tensor, b: torch.Tensor, _c: torch.Tensor) -> torch.Tensor:
        return torch.sub(a, b, alpha=0.3)

    @torch.jit.export
    def addcmul(self, a: torch.Tensor, b: torch.Tensor, c: torch.Tensor) -> torch.Tensor:
        return torch.addcmul(a, b, c, value=0.3)

    @torch.jit.export
    def addcdiv(self, a: torch.Tensor, b: torch.Tensor, c: torch.Tensor) -> torch.Tensor:
        return torch.addcdiv(a, b, c, value=0.3)


class Copying(torch.nn.Module):
    """Has an op that tch lacks, whose result takes along the whole storage of its operand."""

    def forward(self, part: torch.Tensor) -> torch.Tensor:
        return torch.as_strided(torch.ops.aten.copy(part, -part), [4], [1], 0) * 2


def save(module: torch.jit.ScriptModule, name: str) -> None:
    """Leaves out the debug records, which hold this file's path."""
    whole = io.BytesIO()
    torch.jit.save(module, whole)
    with zipfile.ZipFile(whole) as source, zipfile.ZipFile(name, "w") as target:
        for entry in source.namelist():
            if not entry.endswith("debug_pkl"):
                target.writestr(entry, source.read(entry))


torch.manual_seed(0)
save(torch.jit.script(Forking()), "forking.pt")
save(torch.jit.trace(Patches().eval(), torch.randn(2, 1, 8, 8)), "patches.pt")
save(torch.jit.script(Scaled()), "scaled.pt")
save(torch.jit.script(Copying()), "copying.pt")
