"""Time PyTorch's whole training step in one mode, and print JSON. Run as `python -m pytorch.step`.

A mode is `eager`, or any of these joined by `+`:
  bf16     autocast
  tf32     TF32 matrix products (CUDA)
  compile  torch.compile, with one event of the propagation compiled and called in a loop
  unroll   torch.compile, with that loop unrolled: minutes more to compile for every 32 events of length
  graph    the whole step replayed from a CUDA graph
"""

import argparse
import json
import statistics
import time
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from memory import keep_freed_memory, peak_rss

from .batch import Batch, Stats, collate, simulate
from .model import Grpp

FEATURES = {"eager", "bf16", "tf32", "compile", "unroll", "graph"}
Step = Callable[[], Tensor]


class Trainer:
    """Forward, backward, clip and Adam. With sampled nodes, the model holds only the touched rows of its tables."""

    def __init__(self, net: Grpp, b: Batch, bf16: bool) -> None:
        self.net, self.b, self.bf16 = net, b, bf16
        tables = {name: net.get_parameter(name).detach() for name in ("node", "b_node") if b.sampled}
        for name, table in tables.items():
            setattr(net, name, nn.Parameter(table[b.rows]))
        self.parameters = [p for p in net.parameters() if p.requires_grad]
        self.adam = torch.optim.Adam(self.parameters, fused=True, capturable=b.rows.is_cuda)
        self.copies: list[tuple[Tensor, Tensor]] = []  # values and moments: of all rows, and of the touched ones
        for name, table in tables.items():
            rows = net.get_parameter(name)
            moments = {key: torch.zeros_like(rows) for key in ("exp_avg", "exp_avg_sq")}
            self.adam.state[rows] = {"step": torch.zeros((), dtype=torch.float32, device=rows.device), **moments}
            self.copies += [(table, rows.detach()), *((torch.zeros_like(table), x) for x in moments.values())]

    def __call__(self) -> Tensor:
        for table, rows in self.copies:
            torch.index_select(table, 0, self.b.rows, out=rows)
        self.adam.zero_grad()
        with torch.autocast(self.b.rows.device.type, torch.bfloat16, self.bf16):
            loss = self.net(self.b)
        loss.backward()
        nn.utils.clip_grad_norm_(self.parameters, 1.0, foreach=True)
        self.adam.step()
        for table, rows in self.copies:
            table.index_copy_(0, self.b.rows, rows)
        return loss.detach()


def compile_parts(net: Grpp, unroll: bool) -> None:
    """The LSTM is left to oneDNN or cuDNN, which the compiler cannot trace."""
    for name in ("embed", "propagate" if unroll else "advance", "nll", "regulariser"):
        setattr(net, name, torch.compile(getattr(net, name), fullgraph=True))


def capture(step: Step) -> Step:
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):  # libraries set up their workspaces for each stream, which capture forbids
        for _ in range(3):
            step()
    with torch.cuda.graph(graph, stream=stream):
        loss = step()

    def replay(_owner: Step = step) -> Tensor:  # the graph holds only addresses, so `step` must stay alive
        graph.replay()
        return loss

    return replay


def seconds_per_step(step: Step, burst: int, budget: float) -> float:
    """The median over three bursts or more. Within a burst the host runs ahead of the device."""
    seconds: list[float] = []
    while len(seconds) < 3 or sum(seconds) < budget:
        start = time.perf_counter()
        finite = bool([step() for _ in range(burst)][-1].isfinite())  # waits for the device
        seconds.append(time.perf_counter() - start)
        if not finite:
            raise ArithmeticError("the loss is not finite")
    return statistics.median(seconds) / burst


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", choices=["cpu", "gpu"], default="cpu")
    defaults = {"mode": "eager", "threads": 2, "seconds": 3.0, "dim": 128, "points": 4}
    for flag, default in (defaults | {"nodes": 500, "sequences": 256, "length": 32, "samples": 0}).items():
        parser.add_argument(f"--{flag}", type=type(default), default=default)
    a = parser.parse_args()
    mode, cuda = set(a.mode.split("+")), a.device == "gpu"
    if unusable := mode - (FEATURES if cuda else FEATURES - {"tf32", "graph"}):
        parser.error(f"no such mode on the {a.device}: {', '.join(sorted(unusable))}")

    torch.set_flush_denormal(True)  # before any thread starts, so that they all inherit it
    torch.set_num_threads(a.threads)
    torch.manual_seed(0)
    if "tf32" in mode:
        torch.set_float32_matmul_precision("high")
    rng, device = np.random.default_rng(0), "cuda" if cuda else "cpu"
    gap, node = simulate(a.nodes, a.sequences, a.length, rng)
    stats = Stats(gap, node, a.nodes)
    b = collate(gap[: a.sequences], node[: a.sequences], stats, a.samples, rng, device)
    net = Grpp(stats, a.dim, a.points).to(device)
    step: Step = Trainer(net, b, "bf16" in mode)
    if mode & {"compile", "unroll"}:
        compile_parts(net, "unroll" in mode)

    step()
    if cuda:
        torch.cuda.reset_peak_memory_stats()  # the compiler's trial runs do not count
        step()
        peak = torch.cuda.max_memory_allocated()
        step = capture(step) if "graph" in mode else step
    else:
        peak = peak_rss()
        keep_freed_memory()
    step()
    rate = len(b.target) / seconds_per_step(step, 5 if cuda else 1, a.seconds)
    name, columns = torch.cuda.get_device_name() if cuda else "cpu", len(b.shared) + b.own.shape[1]
    report = {"events_per_second": rate, "columns": columns, "peak_bytes": peak}
    print(json.dumps(report | {"device": name, "torch": torch.__version__}))


if __name__ == "__main__":
    main()
