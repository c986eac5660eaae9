"""Times torch.compile on the benchmark's map, index and select cases, and on one whole program.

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
from torch import Tensor, bfloat16, float32, uint8
from torch.nn import functional

Call = Callable[..., Tensor]


@dataclass
class Case:
    name: str
    inputs: list[Tensor]
    call: Call


def random(*size: int, dtype: torch.dtype = bfloat16) -> Tensor:
    t = torch.empty(size, dtype=dtype, device="cuda")
    return t.random_(200) if dtype == uint8 else t.normal_()


def mask(*size: int, density: float) -> Tensor:
    return torch.rand(size, device="cuda") < density


def select_cases() -> Iterator[Case]:
    rows = 1 << 18
    wide = [random(rows, 1024, dtype=float32) for _ in range(2)]
    narrow = [random(rows, 1024) for _ in range(2)]
    half = mask(rows, 1024, density=0.5)
    yield Case("fill_, 1 GiB", wide[:1], lambda t: t.fill_(1.5))
    yield Case("fill_ f32, left half of rows of 1024", [wide[1][:, :512]], lambda t: t.fill_(1.5))
    yield Case("where f32, p=0.5", [half, *wide], torch.where)
    per_row = mask(rows, 1, density=0.5)
    yield Case("where bf16, one mask value per row of 1024", [per_row, *narrow], torch.where)
    name = "where bf16, other is a scalar, p=0.5"
    yield Case(name, [half, narrow[0]], lambda m, t: torch.where(m, t, 0.5))
    causal = [random(64, 2048, 2048), mask(2048, 2048, density=1).triu(1)]
    name = "bf16 [64,2048,2048], causal mask"
    yield Case(f"masked_fill {name}", causal, lambda t, m: t.masked_fill(m, -1e4))
    yield Case(f"masked_fill_ {name}", causal, lambda t, m: t.masked_fill_(m, -1e4))
    for density in (0.001, 0.5):
        inputs = [wide[1], mask(rows, 1024, density=density)]
        yield Case(f"masked_fill_ f32, p={density}", inputs, lambda t, m: t.masked_fill_(m, 1.5))


def map_cases() -> Iterator[Case]:
    for kind, dtype in (("Float", float32), ("BFloat16", bfloat16), ("Uint8", uint8)):
        matrix = random(8192, 16384, dtype=dtype)
        yield Case(f"transpose, {kind} [8192,16384]", [matrix], lambda t: t.T.contiguous())

    x = random(32, 1024, 32, 128)
    name = "x = [32,1024,32,128], transpose(1,2)"
    yield Case(name, [x], lambda x: x.transpose(1, 2).contiguous())
    yield Case("x, permute(0,2,3,1)", [x], lambda x: x.permute(0, 2, 3, 1).contiguous())
    name = "x, cat of the last dimension's halves, swapped"
    yield Case(name, [x], lambda x: torch.cat(x.chunk(2, 3)[::-1], 3))
    yield Case("x, stack of those halves, last", [x], lambda x: torch.stack(x.chunk(2, 3), 4))
    yield Case("x * [1,1024,1,128]", [x, random(1, 1024, 1, 128)], torch.mul)
    dense = random(32, 32, 1024, 128)
    yield Case("x transposed + dense", [x, dense], lambda x, dense: x.transpose(1, 2) + dense)
    name, heads = "[32,8,1,4095,128] expanded 4 times, reshaped", random(32, 8, 1, 4095, 128)
    yield Case(name, [heads], lambda t: t.expand(-1, -1, 4, -1, -1).flatten(1, 2))
    name = "cat of [64,12,64,767] and [64,12,64,1]"
    cache = [random(64, 12, 64, length) for length in (767, 1)]
    yield Case(name, cache, lambda past, new: torch.cat([past, new], 3))
    cache = [random(64, 12, length, 64) for length in (767, 1)]
    yield Case(f"{name}, transposed", cache, lambda past, new: torch.cat([past.mT, new.mT], 3))

    y = random(256, 128, 64, 64)
    name = "y = [256,128,64,64], to channels last"
    yield Case(name, [y], lambda y: y.permute(0, 2, 3, 1).contiguous())
    yield Case("y, roll by (3,5)", [y], lambda y: y.roll((3, 5), (2, 3)))
    yield Case("y, pad by 1", [y], lambda y: functional.pad(y, (1, 1, 1, 1)))
    yield Case("y, flip of the last dimension", [y], lambda y: y.flip(3))
    yield Case("y + [128,1,1]", [y, random(128, 1, 1)], torch.add)
    name, images = (
        "u8 [1024,224,224,3] to f32, channels first",
        random(1024, 224, 224, 3, dtype=uint8),
    )
    yield Case(name, [images], lambda t: t.permute(0, 3, 1, 2).float().contiguous())
    yield Case("to f32, 2^27", [random(1 << 27)], lambda t: t.float())
    yield Case("[32768,4096] / [32768,1]", [random(32768, 4096), random(32768, 1)], torch.div)
    yield Case("[2048,2048], repeat(8,4)", [random(2048, 2048)], lambda t: t.repeat(8, 4))
    z = random(32, 16, 512, 512)
    yield Case("z = [32,16,512,512] + [32,1,1,512]", [z, random(32, 1, 1, 512)], torch.add)
    yield Case("z, triu", [z], lambda z: z.triu())


def index_cases() -> Iterator[Case]:
    def permuted(t: Tensor, dim: int) -> list[Tensor]:
        """The tensor, a permutation of one of its dimensions, and a target."""
        return [t, torch.randperm(t.size(dim), device="cuda"), torch.zeros_like(t)]

    def rows(length: int, dtype: torch.dtype) -> list[Tensor]:
        return permuted(random((1 << 27) // length, length, dtype=dtype), 0)

    def select(dim: int) -> Call:
        return lambda t, index, _: t.index_select(dim, index)

    def copy(t: Tensor, index: Tensor, target: Tensor) -> Tensor:
        return target.index_copy_(0, index, t)

    for length in (16, 100, 3):
        yield Case(f"index_select, f32 rows of {length}", rows(length, float32), select(0))
    beams = permuted(random(8, 32, 4095, 128), 0)
    yield Case("index_select of 8 beams, bf16 [8,32,4095,128]", beams, select(0))
    z = random(64, 2048, 1024)
    yield Case("z = bf16 [64,2048,1024], index_select on dimension 1", permuted(z, 1), select(1))
    yield Case("z, index_select on the last dimension", permuted(z, 2), select(2))
    name = "z, gather with an expanded index"
    yield Case(name, permuted(z, 1), lambda t, i, _: t.gather(1, i[:, None].expand_as(t)))
    name = "z, scatter_ with an expanded index"
    yield Case(name, permuted(z, 1), lambda t, i, out: out.scatter_(1, i[:, None].expand_as(t), t))
    yield Case("index_copy_, bf16 rows of 4096", rows(4096, bfloat16), copy)
    name = "y[i] = x, bf16 rows of 4096"
    yield Case(name, rows(4096, bfloat16), lambda t, index, y: y.index_put_((index,), t))
    yield Case("index_copy_, f32 rows of 16", rows(16, float32), copy)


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
    groups = {"fill and select": select_cases(), "map": map_cases(), "index": index_cases()}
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
    yield "programs", name, milliseconds(partial(run, layer), calls=1)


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
