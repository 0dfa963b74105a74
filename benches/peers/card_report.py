"""Write a card's whole report: its checks, each variant's time, the table beside PyTorch, and whole runs.

It needs only the grpp-gpu binary. Whatever fails or runs out of time is named in the report, which is rewritten after
each part. PyTorch's columns need it installed, with CUDA or ROCm.
"""

import argparse
import json
import os
import shutil
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import side_by_side
from child import Report, run
from side_by_side import SHAPES, matmul_command, step_command

# In the order in which they get the time that is left. The first is quick, and the second should be the fastest.
BEST_MODE = "graph+compile+tf32+bf16"
PEER_MODES = ["graph+tf32+bf16", BEST_MODE, "eager", "compile+tf32+bf16", "graph+tf32", "graph+compile+tf32"]
WHOLE_RUNS = ["syn-10d", "syn-100d"]


class Survey:
    """Runs the parts, each within a share of all the time, so that one that hangs leaves some for the rest."""

    def __init__(self, a: argparse.Namespace) -> None:
        self.a, self.end = a, time.monotonic() + a.seconds
        shapes = [{"name": name, "shape": shape._asdict(), "runs": {}} for name, shape in SHAPES.items()]
        steps = {"device": "gpu", "threads": a.threads, "seed": "none", "matmul": {}, "results": shapes}
        self.found: Report = {"device": a.device, "steps": steps, "runs": {}}

    def run(self, command: list[str], share: float) -> Report:
        print(" ".join(command), file=sys.stderr)
        return run(command, self.a.threads, min(share * self.a.seconds, self.end - time.monotonic()))

    def ours(self, arguments: list[str], share: float) -> Report:
        return self.run([self.a.binary, *arguments, "--json"], share)

    def step(self, who: str, name: str, share: float) -> Report:
        return self.run(step_command(who, SHAPES[name], self.a.binary, self.a.device, self.a.threads), share)

    def checks(self) -> None:
        self.found["devices"] = self.ours(["devices", "--retune", "--device", self.a.device], 0.2)
        self.found["gradcheck"] = self.ours(["gradcheck", "--shapes", "0", "--device", self.a.device], 0.25)

    def whole_runs(self) -> None:
        for data in WHOLE_RUNS:
            for device in (self.a.device, "cpu"):
                with tempfile.TemporaryDirectory() as folder:
                    flags = ["--device", device, "--threads", str(self.a.threads), "--out", folder]
                    self.found["runs"][f"{data} on {device}"] = self.ours(["train", data, *flags], 0.08)

    def steps(self, who: str) -> None:
        if who == BEST_MODE and self.a.threads >= 6:
            # Compiling takes most of the time, so all shapes do that at once, and the timed runs find it cached.
            with ThreadPoolExecutor(self.a.threads // 3) as pool:
                list(pool.map(lambda name: self.step(who, name, 0.25), SHAPES))
        for result in self.found["steps"]["results"]:
            result["runs"][who] = self.step(who, result["name"], 0.05 if who == "grpp-gpu" else 0.12)

    def profile(self) -> None:
        self.found["profile"] = self.ours(["bench", "--profile", "--rounds", "1", "--device", self.a.device], 0.05)
        self.found["steps"]["matmul"]["torch"] = self.run(matmul_command("torch", "gpu", self.a.threads), 0.05)


def table(header: str, rows: list[list[str]], report: Report) -> list[str]:
    lines = [header.split(", "), ["---"] * len(header.split(", ")), *rows] if rows else []
    failure = ["", f"Failed: {report['failed']}"] if "failed" in report else []
    return [*(f"| {' | '.join(cells)} |" for cells in lines), *failure]


def variant_name(variant: Report | None) -> str:
    parts = [f"{name} {value}".removesuffix(" True") for name, value in (variant or {}).items() if value]
    return ", ".join(parts).replace("_", " ") or ("portable" if variant else "-")


def variants(report: Report) -> list[str]:
    adapters = report.get("items", [])
    rows = [
        [
            variant_name(trial["variant"]) + " **(taken)**" * (trial["variant"] == adapter["variant"]),
            trial["fault"] or "right",
            f"{1e3 * trial['seconds']:.3f}" if trial["seconds"] else "-",
        ]
        for adapter in adapters
        for trial in adapter["trials"]
    ]
    notes = ["{name} [{backend}]: {notes}.\n".format(**adapter) for adapter in adapters]
    return notes + table("variant, against the CPU, ms for 128 windows of 32 events", rows, report)


def gradcheck(report: Report) -> list[str]:
    rows = [
        [check["check"], f"{check['error']:.1e}", f"{check['tolerance']:.0e}"]
        if check["error"] is not None
        else [check["check"], "not finite", f"{check['tolerance']:.0e}"]
        for check in report.get("checks", [])
    ]
    return table("check, worst error, limit", rows, report)


def profile(report: Report) -> list[str]:
    rows = [
        [op["op"], str(op["calls"]), f"{1e3 * op['seconds']:.3f}", f"{2e-9 * op['multiply_adds'] / op['seconds']:,.0f}"]
        for op in sorted(report.get("profile", []), key=lambda op: -op["seconds"])
    ]
    return table("kernel, calls, ms, GFLOP/s", rows, report)


def whole_runs(runs: Report) -> list[str]:
    def cells(report: Report) -> list[str]:
        if "failed" in report:
            return [f"failed: {report['failed']}", "-", "-", "-"]
        training = report["train"]
        return [
            f"{report['wall_seconds']:.1f}",
            f"{training['events_per_second']:,.0f}",
            f"{report['valid']['log_likelihood']:.4f}",
            str(training["skipped_steps"]),
        ]

    header = "run, seconds to exit, events a second, validation log-likelihood, steps that overflowed"
    return table(header, [[name, *cells(report)] for name, report in runs.items()], {})


def markdown(found: Report) -> str:
    sections = {
        "Variants": variants(found.get("devices", {})),
        "A training step, beside PyTorch": [side_by_side.markdown(found["steps"])],
        "Whole runs": whole_runs(found["runs"]),
        "The standard step, kernel by kernel": profile(found.get("profile", {})),
        "gradcheck": gradcheck(found.get("gradcheck", {})),
    }
    parts = [f"## {title}\n\n" + "\n".join(lines) for title, lines in sections.items()]
    return "\n\n".join([f"# grpp-gpu on `--device {found['device']}`", *parts]) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    built = Path(__file__).resolve().parent / "../../target/release/grpp-gpu"
    add("--binary", default=shutil.which(built) or "grpp-gpu", help="default: the checkout's, or else the one on PATH")
    add("--device", default="gpu", help="gpu, gpu:N or gpu-f32")
    add("--threads", type=int, default=os.cpu_count())
    add("--seconds", type=float, default=570, help="for the whole report")
    add("--out", type=Path, default=Path("card-report"), metavar="FOLDER", help="for report.md and report.json")
    a = parser.parse_args()
    if not shutil.which(a.binary):
        parser.error(f"no program at {a.binary}: run `cargo build --release`, or give --binary")
    if not a.device.startswith("gpu"):
        parser.error("--device must be a GPU; side_by_side.py times the CPU")
    a.out.mkdir(parents=True, exist_ok=True)

    survey = Survey(a)

    def save() -> None:
        (a.out / "report.json").write_text(json.dumps(survey.found, indent=1), encoding="utf-8")
        (a.out / "report.md").write_text(markdown(survey.found), encoding="utf-8")

    for part in (survey.checks, lambda: survey.steps("grpp-gpu"), survey.profile, survey.whole_runs):
        part()
        save()
    for mode in PEER_MODES:
        survey.steps(mode)
        save()
    print(markdown(survey.found))
    ours = [result["runs"]["grpp-gpu"] for result in survey.found["steps"]["results"]]
    sys.exit(any("failed" in report for report in [survey.found["gradcheck"], *ours]))


if __name__ == "__main__":
    main()
