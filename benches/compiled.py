"""Times torch.compile on some map, index and select cases, and on one whole program.

It is the fastest peer, though a tch program cannot use it. Each case has the group and name of a
row of the Rust benchmarks, by which `cargo xtask benchmark-page --compiled` joins the two.
"""

import argparse
import json
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, bfloat16, float32
from torch.nn import functional

Call = Callable[..., Tensor]


@dataclass
class Case:
    name: str
    inputs: list[Tensor]
    call: Call


def random(*size: int, dtype: torch.dtype = bfloat16) -> Tensor:
    return torch.randn(size, dtype=dtype, device="cuda")


def mask(*size: int, density: float) -> Tensor:
    return torch.rand(size, device="cuda") < density


def select_cases() -> Iterator[Case]:
    rows = 1 << 18
    wide = [random(rows, 1024, dtype=float32) for _ in range(2)]
    yield Case("where f32, p=0.5", [mask(rows, 1024, density=0.5), *wide], torch.where)
    inputs = [mask(rows, 1, density=0.5), random(rows, 1024), random(rows, 1024)]
    yield Case("where bf16, one mask value per row of 1024", inputs, torch.where)
    causal = [random(64, 2048, 2048), mask(2048, 2048, density=1).triu(1)]
    name = "masked_fill_ bf16 [64,2048,2048], causal mask"
    yield Case(name, causal, lambda t, m: t.masked_fill_(m, -1e4))


def map_cases() -> Iterator[Case]:
    yield Case("transpose [8192,16384]", [random(8192, 16384)], lambda t: t.T.contiguous())
    x = random(32, 1024, 32, 128)
    name = "x, cat of the last dimension's halves, swapped"
    yield Case(name, [x], lambda x: torch.cat(x.chunk(2, 3)[::-1], 3))
    yield Case("x * [1,1024,1,128]", [x, random(1, 1024, 1, 128)], torch.mul)
    y = random(256, 128, 64, 64)
    yield Case("roll of [256,128,64,64] by (3,5)", [y], lambda y: y.roll((3, 5), (2, 3)))


def index_cases() -> Iterator[Case]:
    for name, t in (
        ("rows, Float", random(1 << 23, 16, dtype=float32)),
        ("beams, BFloat16", random(8, 32, 4095, 128)),
    ):
        inputs = [t, torch.randperm(t.size(0), device="cuda")]
        yield Case(
            f"index_select of {name} {list(t.shape)}", inputs, lambda t, i: t.index_select(0, i)
        )


def rms_norm(x: Tensor, weight: Tensor) -> Tensor:
    x = x.float()
    return weight * (x * (x.square().mean(-1, keepdim=True) + 1e-5).rsqrt()).bfloat16()


def llama_layer(
    x: Tensor, weights: list[Tensor], cos: Tensor, sin: Tensor, future: Tensor
) -> Tensor:
    """The same ops as programs/src/llama.rs."""
    first_norm, second_norm, query, key, value, output, gate, up, down = weights
    normed = rms_norm(x, first_norm)

    def heads(weight: Tensor) -> Tensor:
        return torch.unflatten(normed @ weight.T, 2, (-1, 64)).transpose(1, 2)

    def rotate(t: Tensor) -> Tensor:
        return t * cos + torch.cat([-t[..., 32:], t[..., :32]], -1) * sin

    def for_each_query_head(t: Tensor) -> Tensor:
        return t.unsqueeze(2).expand(-1, -1, 4, -1, -1).flatten(1, 2)

    scores = rotate(heads(query)) @ for_each_query_head(rotate(heads(key))).mT / 8
    attention = (scores + future).softmax(-1, float32).bfloat16()
    mixed: Tensor = attention @ for_each_query_head(heads(value))
    x = mixed.transpose(1, 2).flatten(2) @ output.T + x
    normed = rms_norm(x, second_norm)
    return x + (functional.silu(normed @ gate.T) * (normed @ up.T)) @ down.T


def llama_prefill() -> Callable[[Call], Tensor]:
    """Returns a run of the model, which takes the function for its layers."""

    def weight(*size: int) -> Tensor:
        return random(*size).uniform_(-0.035, 0.035)

    attention = [(2048, 2048), (512, 2048), (512, 2048), (2048, 2048)]
    sizes = [*attention, (8192, 2048), (8192, 2048), (2048, 8192)]
    norms = [weight(2048).fill_(1) for _ in range(2)]
    layers = [norms + [weight(*size) for size in sizes] for _ in range(16)]
    embedding, tokens = weight(128_256, 2048), torch.randint(128_256, (8, 1024), device="cuda")

    def run(layer: Call) -> Tensor:
        rates = 5e5 ** (torch.arange(0, 64, 2, device="cuda") / -64)
        angles = torch.arange(1024, device="cuda").outer(rates).repeat(1, 2)
        future = torch.full((1024, 1024), -torch.inf, dtype=bfloat16, device="cuda").triu(1)
        x, cos, sin = embedding[tokens], angles.cos().bfloat16(), angles.sin().bfloat16()
        for weights in layers:
            x = layer(x, weights, cos, sin, future)
        return rms_norm(x, norms[0])[:, -1] @ embedding.T

    return run


def milliseconds(call: Callable[[], Tensor], calls: int) -> float:
    """The median time of a call. It is replayed in a graph, so that Python's time is left out."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(calls):
            call()
    times = []
    for _ in range(9):
        torch.cuda.synchronize()
        start = time.perf_counter()
        graph.replay()
        torch.cuda.synchronize()
        times.append(1e3 * (time.perf_counter() - start) / calls)
    return statistics.median(times)


def measure_all() -> Iterator[tuple[str, str, float]]:
    groups = {
        "fill and select": select_cases(),
        "map, in bf16": map_cases(),
        "index": index_cases(),
    }
    for group, cases in groups.items():
        for case in cases:
            torch.compiler.reset()
            expected = case.call(*(t.clone() for t in case.inputs))
            compiled = partial(
                torch.compile(case.call, dynamic=False, fullgraph=True), *case.inputs
            )
            torch.testing.assert_close(compiled(), expected, check_stride=False)
            yield group, case.name, milliseconds(compiled, calls=10)

    run, layer = llama_prefill(), torch.compile(llama_layer, dynamic=False, fullgraph=True)
    # Fused kernels round less often, so the bits differ from eager code's.
    found, expected = run(layer).float(), run(llama_layer).float()
    if not torch.dist(found, expected) < 0.2 * torch.linalg.vector_norm(expected):
        raise ValueError("the compiled model's logits are wrong")
    name = "Llama prefill, 1B weights, bf16, 8 x 1024 tokens"
    yield "programs under fuse", name, milliseconds(partial(run, layer), calls=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path, default=Path("target/compiled.json"))
    path: Path = parser.parse_args().json
    torch.manual_seed(1)
    rows = []
    for group, name, ms in measure_all():
        print(f"{ms:9.3f} ms  {group}/{name}", flush=True)
        rows.append({"group": group, "name": name, "ms": ms})
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(rows))


if __name__ == "__main__":
    main()
