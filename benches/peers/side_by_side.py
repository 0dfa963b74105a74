"""Time whole training steps of grpp-gpu and of the same model in PyTorch, and print a Markdown table."""

# No torch or numpy here: a child's peak RSS starts from its parent's.
import argparse
import json
import math
import os
import random
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

from child import Report, run


class Shape(NamedTuple):
    nodes: int
    sequences: int
    length: int
    samples: int


SHAPES = {
    "standard": Shape(500, 256, 32, 0),
    "small-batch": Shape(500, 32, 32, 0),
    "few-nodes": Shape(10, 256, 32, 0),
    "long": Shape(500, 32, 256, 0),
    "large-graph": Shape(100_000, 256, 32, 1024),
}
FAST = ["tf32", "tf32+bf16", "compile+tf32", "compile+tf32+bf16"]
MODES = {
    "cpu": ["eager", "bf16", "compile", "compile+bf16"],
    "gpu": ["eager", *FAST, "graph", *(f"graph+{mode}" for mode in FAST)],
}
HEADER = "shape | nodes | sequences x length | sampled | grpp-gpu | eager | best PyTorch | x eager | x best"
HEADER += " | grpp-gpu MiB | best PyTorch MiB | share of matrix rate"


def named_shape(text: str) -> tuple[str, Shape]:
    return (text, SHAPES[text]) if text in SHAPES else ("given", Shape(*map(int, text.split(","))))


def random_shape(rng: random.Random) -> Shape:
    def log_uniform(low: int, high: int) -> int:
        return round(math.exp(rng.uniform(math.log(low), math.log(high))))

    nodes, length, events = log_uniform(10, 1_000_000), log_uniform(8, 128), log_uniform(1024, 8192)
    return Shape(nodes, events // length, length, log_uniform(256, 1024) if nodes > 2000 else 0)


def step_command(who: str, shape: Shape, binary: str, device: str, threads: int) -> list[str]:
    """`who` is grpp-gpu, or a mode of PyTorch."""
    options = shape._asdict() | {"threads": threads, "dim": 128, "points": 4}
    flags = [word for flag, value in options.items() for word in (f"--{flag}", str(value))]
    if who == "grpp-gpu":
        return [binary, "bench", *flags, "--device", device, "--json"]
    return [sys.executable, "-m", "pytorch.step", *flags, "--device", device[:3], "--mode", who]


def matmul_command(library: str, device: str, threads: int) -> list[str]:
    return [sys.executable, str(Path(__file__).with_name("matmul_rate.py")), library, device[:3], str(threads)]


def measure(name: str, shape: Shape, a: argparse.Namespace) -> Report:
    runs = {}
    for who in ["grpp-gpu", *a.modes]:
        runs[who] = report = run(step_command(who, shape, a.binary, a.device, a.threads), a.threads, a.timeout)
        outcome = report.get("failed") or "{events_per_second:,.0f} events/s, {columns} columns".format(**report)
        print(f"{name}, {who}: {outcome}", file=sys.stderr)
    return {"name": name, "shape": shape._asdict(), "runs": runs}


def cells(result: Report, device: str, flops: float) -> list[str]:
    """A figure that rests on a failed or omitted run is NaN, and shows as a dash."""
    shape, runs = Shape(**result["shape"]), result["runs"]

    def figure(who: str, key: str = "events_per_second") -> float:
        return runs.get(who, {}).get(key, math.nan)

    best = max((who for who in runs if who != "grpp-gpu" and "failed" not in runs[who]), key=figure, default="")
    ours = figure("grpp-gpu")
    figures = [
        (ours, "{:,.0f}"),
        (figure("eager"), "{:,.0f}"),
        (figure(best), f"{{:,.0f}} ({best})"),
        (ours / figure("eager"), "{:.1f}"),
        (ours / figure(best), "{:.1f}"),
        (figure("grpp-gpu", "device_bytes" if device == "gpu" else "peak_rss") / 2**20, "{:,.0f}"),
        (figure(best, "peak_bytes") / 2**20, "{:,.0f}"),
        (2 * ours * figure("grpp-gpu", "multiply_adds_per_event") / flops, "{:.0%}"),
    ]
    sizes = [
        f"{shape.nodes:,}",
        f"{shape.sequences} x {shape.length}",
        f"{shape.samples:,}" if shape.samples else "all",
    ]
    return [result["name"], *sizes, *("-" if math.isnan(value) else form.format(value) for value, form in figures)]


def markdown(table: Report) -> str:
    rates = {library: report["flops"] for library, report in table["matmul"].items() if "flops" in report}
    flops = max(rates.values(), default=math.nan)
    lines = [f"| {HEADER} |", "| --- " * len(HEADER.split("|")) + "|"]
    lines += [f"| {' | '.join(cells(result, table['device'], flops))} |" for result in table["results"]]
    runs = [(result["name"], who, report) for result in table["results"] for who, report in result["runs"].items()]
    devices = {
        "PyTorch {torch} on {device}".format(**report)
        if "torch" in report
        else "grpp-gpu on {name} ({backend})".format(**report["device"])
        for _, _, report in runs
        if "failed" not in report
    }
    memory = "peak device memory" if table["device"] == "gpu" else "peak RSS"
    matmul = ", ".join(f"{rate / 1e9:,.0f} GFLOP/s ({library})" for library, rate in rates.items()) or "not measured"
    lines += [
        "",
        f"Events a second at d = 128, and {memory}. Threads: {table['threads']}. Seed of the shapes: {table['seed']}.",
        *(f"{device}." for device in sorted(devices)),
        f"f32 matrix products: {matmul}.",
    ]
    lines += [f"- Failed: {name}, {who}: {report['failed']}" for name, who, report in runs if "failed" in report]
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--device", choices=list(MODES), default="cpu")
    add("--binary", default=str(Path(__file__).resolve().parents[2] / "target/release/grpp-gpu"))
    add("--threads", type=int, default=os.cpu_count())
    shapes_help = f"{', '.join(SHAPES)}, or NODES,SEQUENCES,LENGTH,SAMPLES"
    add("--shapes", nargs="*", type=named_shape, help=shapes_help)
    add("--random", type=int, metavar="N", help="extra shapes drawn at random (default: 2, or 0 with --shapes)")
    add("--seed", type=int, default=random.randrange(10**6), help="draws the same shapes again")
    add("--modes", nargs="*", help="of PyTorch, as in pytorch/step.py; with none, grpp-gpu runs alone")
    add("--timeout", type=float, default=1800, help="seconds after which a run counts as failed")
    add("--json", type=Path, metavar="FILE", help="every run's report, rewritten after each shape")
    a = parser.parse_args()
    if not shutil.which(a.binary):
        parser.error(f"no program at {a.binary}: run `cargo build --release`, or give --binary")
    a.modes = MODES[a.device] if a.modes is None else a.modes
    a.random = 2 * (a.shapes is None) if a.random is None else a.random
    a.shapes = list(SHAPES.items()) if a.shapes is None else a.shapes

    print(f"seed {a.seed}", file=sys.stderr)
    rng = random.Random(a.seed)
    shapes = a.shapes + [("random", random_shape(rng)) for _ in range(a.random)]
    libraries = ["torch"] + ["numpy"] * (a.device == "cpu")
    matmul = {name: run(matmul_command(name, a.device, a.threads), a.threads, a.timeout) for name in libraries}
    table: Report = {"device": a.device, "threads": a.threads, "seed": a.seed, "matmul": matmul, "results": []}
    for name, shape in shapes:
        table["results"].append(measure(name, shape, a))
        if a.json:
            a.json.write_text(json.dumps(table, indent=1))
    print(markdown(table))
    sys.exit(any("failed" in result["runs"]["grpp-gpu"] for result in table["results"]))


if __name__ == "__main__":
    main()
