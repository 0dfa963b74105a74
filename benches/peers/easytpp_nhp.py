"""Train EasyTPP's NHP, and print its learning curve and test score as JSON.

The defaults are those of NHP_train in EasyTPP's examples/configs/experiment_config.yaml, which is set up for taxi.
Log-likelihoods are per event in the file's time unit, and a sequence's first event is not scored.
"""

import argparse
import copy
import gzip
import json
import math
import sys
import time
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch
from easy_tpp.config_factory import ModelConfig
from easy_tpp.model import NHP
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from memory import keep_freed_memory, peak_rss

Sequence = tuple[np.ndarray, list[int]]  # times and nodes
Piece = dict[str, Tensor]  # the model's inputs
POINTS = 20
PIECE_VALUES = 2**24  # in the largest tensor


def load(path: Path, ids: dict[str, int]) -> list[Sequence]:
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt") as file:
        if ".json" in path.suffixes:
            raw = [list(zip(s["type_event"], s["time_since_start"], strict=True)) for s in json.load(file)]
        else:
            raw = [[tuple(event.split(",")) for event in line.split()] for line in file]
    found = [(np.array([float(t) for _, t in s]), [ids.setdefault(str(v), len(ids)) for v, _ in s]) for s in raw]
    return [sequence for sequence in found if len(sequence[1]) > 1]


def pieces(sequences: list[Sequence], net: NHP, unit: float) -> list[Piece]:
    """Groups of like length. Their gradients sum to the batch's, without the cost of padding it to its longest."""
    groups: list[list[Sequence]] = []
    longest, width = 0, POINTS * max(net.num_event_types, net.hidden_size)
    for sequence in sorted(sequences, key=lambda s: -len(s[1])):
        if not groups or 2 * len(sequence[1]) < longest or len(groups[-1]) * longest * width > PIECE_VALUES:
            groups.append([])
            longest = len(sequence[1])
        groups[-1].append(sequence)

    def piece(group: list[Sequence]) -> Piece:
        gaps = pad_sequence([torch.tensor(np.diff(t, prepend=t[0]) / unit).float() for t, _ in group], True)
        nodes = pad_sequence([torch.tensor(v) for _, v in group], True, net.pad_token_id)
        real = nodes != net.pad_token_id
        return {"time_seqs": gaps.cumsum(1), "time_delta_seqs": gaps, "type_seqs": nodes, "seq_non_pad_mask": real}

    return [piece(group) for group in groups]


def scored(batch: list[Piece]) -> int:
    return sum(int(piece["seq_non_pad_mask"][:, 1:].sum()) for piece in batch)


def own_nll(net: NHP, piece: Piece) -> Tensor:
    return net.loglike_loss(**piece)[0]


def accurate_nll(net: NHP, piece: Piece) -> Tensor:
    """With 64 Gauss-Legendre points in log time. EasyTPP's 20 evenly spaced points are biased on long gaps."""
    gap, mask = piece["time_delta_seqs"][:, 1:, None], piece["seq_non_pad_mask"][:, 1:]
    at_event, after = net(net.resolve_batch_inputs(piece))
    x, w = (torch.tensor(a).float() for a in np.polynomial.legendre.leggauss(64))
    tick, reach = gap / 1e6, math.log1p(1e6)
    tau = tick * ((x + 1) / 2 * reach).expm1()
    total = net.layer_intensity(net.get_states(after[:, :-1], tau)).sum(-1)
    integral = (total * w / 2 * reach * (tau + tick)).sum(-1)
    target = net.layer_intensity(at_event).gather(2, (piece["type_seqs"][:, 1:] * mask)[..., None])[..., 0]
    return (integral - (target + net.eps).log())[mask].sum()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for split in ("train", "valid", "test"):
        parser.add_argument(split, type=Path, help="EasyTPP JSON or lines of `node,time node,time`, gzipped or not")
    defaults = {"threads": 2, "epochs": 1000, "max-seconds": math.inf, "patience": 50}
    for flag, default in (defaults | {"seed": 2019, "hidden": 64, "batch-size": 256, "lr": 1e-3}).items():
        parser.add_argument(f"--{flag}", type=type(default), default=default, help="default: %(default)s")
    parser.add_argument("--rescale-time", action="store_true", help="divide times by the mean gap, as EasyTPP can")
    a = parser.parse_args()
    torch.set_flush_denormal(True)
    torch.set_num_threads(a.threads)
    torch.manual_seed(a.seed)

    ids: dict[str, int] = {}
    train, valid, test = (load(path, ids) for path in (a.train, a.valid, a.test))
    unit = float(np.concatenate([np.diff(t) for t, _ in train]).mean()) if a.rescale_time else 1.0
    sizes = {"num_event_types": len(ids), "num_event_types_pad": len(ids) + 1, "event_pad_index": len(ids)}
    net = NHP(ModelConfig(hidden_size=a.hidden, loss_integral_num_sample_per_step=POINTS, **sizes))
    adam = torch.optim.Adam(net.parameters(), a.lr)
    batches = [pieces(train[at : at + a.batch_size], net, unit) for at in range(0, len(train), a.batch_size)]
    valid_set, test_set = pieces(valid, net, unit), pieces(test, net, unit)

    @torch.no_grad()
    def log_likelihood(data: list[Piece], accurate: bool = False) -> float:
        nll = accurate_nll if accurate else own_nll
        return -sum(nll(net, piece).item() for piece in data) / scored(data) - math.log(unit)

    epochs, seconds, peak, start = [], 0.0, 0, time.perf_counter()
    best, weights = {"epoch": 0, "valid_log_likelihood": -math.inf}, copy.deepcopy(net.state_dict())
    for epoch in range(1, a.epochs + 1):
        seconds -= time.perf_counter()
        for batch in batches:
            adam.zero_grad()
            events = scored(batch)
            for piece in batch:
                (own_nll(net, piece) / events).backward()
            adam.step()
        seconds += time.perf_counter()
        score, elapsed = log_likelihood(valid_set), time.perf_counter() - start
        epochs.append({"epoch": epoch, "train_seconds": seconds, "seconds": elapsed, "valid_log_likelihood": score})
        print(f"epoch {epoch}: {score:.4f} after {elapsed:.1f} s", file=sys.stderr)
        if epoch == 1:  # every epoch has the same batches
            peak = peak_rss()
            keep_freed_memory()
        if score > best["valid_log_likelihood"]:
            best, weights = epochs[-1], copy.deepcopy(net.state_dict())
        if epoch - best["epoch"] >= a.patience or elapsed >= a.max_seconds:
            break

    net.load_state_dict(weights)
    start = time.perf_counter()
    report = {
        "easy_tpp": version("easy-tpp"),
        "epochs": epochs,
        "best": best,
        "converged": len(epochs) - best["epoch"] >= a.patience,
        "test_log_likelihood": log_likelihood(test_set),
        "test_seconds": time.perf_counter() - start,
        "peak_rss": peak,
        "accurate_valid_log_likelihood": log_likelihood(valid_set, accurate=True),
        "accurate_test_log_likelihood": log_likelihood(test_set, accurate=True),
    }
    print(json.dumps(report))


if __name__ == "__main__":
    main()
