"""Fit tick's HawkesADM4 to simulated events, score its matrix against the true one, and print JSON."""

import argparse
import csv
import itertools
import json
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tick
from threadpoolctl import threadpool_limits
from tick.hawkes import HawkesADM4

from memory import peak_rss

Realization = list[np.ndarray]  # each node's times
DECAY = 1.0
PAUSE = 20 / DECAY  # leaves e^-20 of a sequence's excitation
# rho sets how soon the penalty takes hold. At tick's default, 0.1, C has almost no effect within 20 iterations.
GRID = {"C": [0.1, 0.01, 0.003, 0.001, 0.0003], "lasso_nuclear_ratio": [0, 0.5], "rho": [1e2, 1e3, 1e4, 1e5]}
SEARCH_ITERATIONS = 20


def read(path: Path, *columns: str) -> Iterator[list[str]]:
    with path.open(newline="") as file:
        yield from ([row[column] for column in columns] for row in csv.DictReader(file))


def matrix(path: Path, index: dict[str, int]) -> np.ndarray:
    weights = np.zeros((len(index), len(index)))
    for source, target, weight in read(path, "source", "target", "weight"):
        weights[index[source], index[target]] = float(weight)
    return weights


def realizations(path: Path, index: dict[str, int]) -> list[Realization]:
    times: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for sequence, at, node in read(path, "sequence", "time", "node"):
        times[sequence][node].append(float(at))
    return [[np.array(sorted(by_node.get(node, [])), float) for node in index] for by_node in times.values()]


def errors(found: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    return {
        "relative_error": float(np.linalg.norm(found - truth) / np.linalg.norm(truth)),
        "pearson": float(np.corrcoef(found.ravel(), truth.ravel())[0, 1]),
    }


def observed(sequences: list[Realization], separate: bool) -> tuple[list[Realization], np.ndarray]:
    """Events and end times. tick pays for every sequence, so it is faster on all of them laid end to end."""
    ends = np.array([np.concatenate(sequence).max() for sequence in sequences])
    if separate:
        return sequences, ends
    starts = np.r_[0, (ends + PAUSE).cumsum()]
    moved = [[times + start for times in sequence] for sequence, start in zip(sequences, starts[:-1], strict=True)]
    return [[np.concatenate(pieces) for pieces in zip(*moved, strict=True)]], starts[-1:]


def study(sequences: list[Realization], truth: np.ndarray, a: argparse.Namespace) -> dict[str, Any]:
    def fit(data: tuple[list[Realization], np.ndarray], penalty: dict[str, float], iterations: int) -> HawkesADM4:
        np.random.seed(0)  # tick starts from a random matrix
        return HawkesADM4(DECAY, max_iter=iterations, n_threads=a.threads, **penalty).fit(*data)

    start, cut = time.perf_counter(), len(sequences) * 4 // 5
    train, held_out = observed(sequences[:cut], a.separate), observed(sequences[cut:], a.separate)
    penalties = [dict(zip(GRID, values, strict=True)) for values in itertools.product(*GRID.values())]
    penalty = a.penalty or max(penalties, key=lambda p: fit(train, p, SEARCH_ITERATIONS).score(*held_out))
    search_seconds, data, fits = time.perf_counter() - start, observed(sequences, a.separate), []
    for iterations in a.iterations:
        start = time.perf_counter()
        found = fit(data, penalty, iterations).adjacency.T  # tick's rows are targets
        fits.append({"iterations": iterations, "seconds": time.perf_counter() - start, **errors(found, truth)})
    report = {"tick": tick.__version__, "threads": a.threads, "penalty": penalty, "search_seconds": search_seconds}
    return report | {"fits": fits, "peak_rss": peak_rss()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("events", type=Path, help="CSV: sequence,time,node, each sequence observed from time 0")
    add("truth", type=Path, help="CSV: source,target,weight")
    add("--graph", type=Path, help="score this source,target,weight file instead of fitting")
    add("--threads", type=int, default=2)
    add("--iterations", type=int, nargs="+", default=[1, 2, 5, 10, 20, 50], help="a fresh fit for each")
    add("--penalty", type=json.loads, help="an earlier run's `penalty`, which skips the search")
    add("--separate", action="store_true", help="give tick the sequences one by one, not end to end")
    a = parser.parse_args()

    rows = itertools.chain(read(a.events, "node"), read(a.truth, "source", "target"))
    index = {node: k for k, node in enumerate(sorted({node for row in rows for node in row}))}
    truth = matrix(a.truth, index)
    with threadpool_limits(a.threads):
        report = errors(matrix(a.graph, index), truth) if a.graph else study(realizations(a.events, index), truth, a)
    print(json.dumps(report))


if __name__ == "__main__":
    main()
