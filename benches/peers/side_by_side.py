"""Time whole training steps of grpp-gpu and of the same model in PyTorch, and print a Markdown table."""

# No torch or numpy here: a child's peak RSS starts from its parent's.
import argparse
import json
import math
import os
import random
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any, NamedTuple

from memory import peak_rss

Report = dict[str, Any]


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


def run(command: list[str], a: argparse.Namespace) -> Report:
    """The JSON that a command prints, with its peak RSS; or why it failed."""
    env = os.environ | dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], str(a.threads))
    env |= {"PYTHONPATH": os.pathsep.join(filter(None, [str(Path(__file__).parent), env.get("PYTHONPATH")]))}
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):  # they can hold NumPy to older instructions
        env.pop(name, None)
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        child = subprocess.Popen(command, stdout=out, stderr=err, env=env)
        deadline, limit = time.monotonic() + a.timeout, threading.Timer(a.timeout, child.kill)
        limit.daemon = True
        limit.start()
        _, status, usage = os.wait4(child.pid, 0)
        timed_out = time.monotonic() >= deadline
        limit.cancel()
        child.returncode = os.waitstatus_to_exitcode(status)
        out.seek(0)
        err.seek(0)
        text, log = out.read(), err.read()
    if child.returncode:
        errors = [line for line in log.splitlines() if "error:" in line.lower()] or [f"exit status {child.returncode}"]
        return {"failed": "timed out" if timed_out else errors[-1].strip(), "log": log[-8000:]}
    try:
        return json.loads(text) | {"peak_rss": peak_rss(usage)}
    except ValueError:
        return {"failed": "its output is not JSON", "log": text[-8000:]}


def measure(name: str, shape: Shape, a: argparse.Namespace) -> Report:
    options = shape._asdict() | {"device": a.device, "threads": a.threads, "dim": 128, "points": 4}
    flags = [word for flag, value in options.items() for word in (f"--{flag}", str(value))]
    commands = {"grpp-gpu": [a.binary, "bench", *flags, "--json"]}
    commands |= {mode: [sys.executable, "-m", "pytorch.step", *flags, "--mode", mode] for mode in a.modes}
    runs = {}
    for who, command in commands.items():
        runs[who] = report = run(command, a)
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
    script, libraries = str(Path(__file__).with_name("matmul_rate.py")), ["torch"] + ["numpy"] * (a.device == "cpu")
    matmul = {library: run([sys.executable, script, library, a.device, str(a.threads)], a) for library in libraries}
    table: Report = {"device": a.device, "threads": a.threads, "seed": a.seed, "matmul": matmul, "results": []}
    for name, shape in shapes:
        table["results"].append(measure(name, shape, a))
        if a.json:
            a.json.write_text(json.dumps(table, indent=1))
    print(markdown(table))
    sys.exit(any("failed" in result["runs"]["grpp-gpu"] for result in table["results"]))


if __name__ == "__main__":
    main()
