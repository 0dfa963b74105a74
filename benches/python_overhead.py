"""Times `fit` and `predict` from Python beside the command line, on the same simulated events.

    python benches/python_overhead.py --binary target/release/grpp-gpu

Both sides write a run folder. The command line's times include its start, and reading and writing CSV; Python's leave
out the interpreter's start and imports. Each figure is the least of `--repeats` runs, which take turns.
"""

import argparse
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

import pandas as pd

from grpp_gpu import GRPP


def measure(args: argparse.Namespace, events: int, folder: Path) -> None:
    file, run, compute = folder / "events.csv", folder / "run", {"device": args.device, "threads": args.threads}
    settings = {"dim": args.dim, "epochs": args.epochs, **compute}

    def command(*words: object, **flags: object) -> None:
        given = [f"--{name}={value}" for name, value in flags.items() if value is not None]
        subprocess.run([args.binary, *map(str, words), *given], check=True, capture_output=True)

    command("simulate", args.data, events=events, out=file)
    frame = pd.read_csv(file)
    jobs = {
        "fit": (
            lambda: command("train", file, "--overwrite", out=run, **settings),
            lambda given: GRPP(verbose=False, **settings).fit(given, out=run, overwrite=True),
        ),
        "predict": (
            lambda: command("predict", run, file, out=folder / "predictions.csv", **compute),
            lambda given: GRPP.load(run, verbose=False, **compute).predict(given),
        ),
    }
    for name, (shell, python) in jobs.items():
        least = [float("inf")] * 3
        for _ in range(args.repeats):
            for way, job in enumerate([partial(shell), partial(python, file), partial(python, frame)]):
                start = time.perf_counter()
                job()
                least[way] = min(least[way], time.perf_counter() - start)
        cells = [f"{seconds:.3f} s ({seconds / least[0]:.2f}x)" for seconds in least[1:]]
        print(f"| {events} | {name} | {least[0]:.3f} s | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--binary", default="target/release/grpp-gpu")
    parser.add_argument("--data", default="syn-10d")
    parser.add_argument("--events", type=int, nargs="+", default=[2_000, 200_000])
    parser.add_argument("--dim", type=int)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    print("| events | job | command line | Python, from the file | Python, from a frame |\n" + "| --- " * 5 + "|")
    for events in args.events:
        with tempfile.TemporaryDirectory() as folder:
            measure(args, events, Path(folder))


if __name__ == "__main__":
    main()
