"""One batch of equal-length sequences. It stays resident, so padding, sampling and loading cost PyTorch nothing."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

EDGE_RATES = 16
NEIGHBOURS = 16
BLOCK = 128  # intervals that share their columns


def simulate(nodes: int, sequences: int, length: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The gaps and nodes of at least 4,096 sequences, so that the statistics do not depend on the batch's size."""
    shape, popularity = (max(sequences, 4096), length + 1), 1 / np.arange(10, nodes + 10)
    node = rng.choice(nodes, shape, p=popularity / popularity.sum())
    return rng.lognormal(0, 2, shape)[:, 1:], node


class Stats:
    """What the model derives from its training data. Times are in ticks."""

    def __init__(self, gap: np.ndarray, node: np.ndarray, nodes: int) -> None:
        self.tick, longest = np.quantile(gap, [0.01, 0.99]).tolist()
        gap = gap / self.tick
        self.span, self.step = max(longest / self.tick, 100.0), max(float(gap.min()), 0.01)
        self.mean_gap = float(gap.mean())
        self.reach = max(4 * self.span, 256 * self.mean_gap)
        self.log_mean, self.log_std = float(np.log1p(gap).mean()), max(float(np.log1p(gap).std()), 0.1)

        source, target = node[:, :-1].ravel(), node[:, 1:].ravel()
        self.frequency = np.bincount(target, minlength=nodes) + 0.5
        pairs, count = np.unique(np.r_[source * nodes + target, target * nodes + source], return_counts=True)
        u, z = np.divmod(pairs[np.lexsort((-count, pairs // nodes))], nodes)
        rank = np.arange(len(u)) - np.searchsorted(u, u)
        keep = rank < NEIGHBOURS
        self.neighbours = np.full((nodes, NEIGHBOURS), -1, np.int32)
        self.neighbours[u[keep], rank[keep]] = z[keep]


@dataclass
class Batch:
    """B sequences of L intervals, N = B L, with M neighbours. Nodes are indices into `rows`."""

    sampled: bool
    rows: Tensor  # the nodes that the step touches
    node: Tensor  # B x L
    gap_before: Tensor  # B x L
    lag: Tensor  # B x L x L: t_i - t_j
    state_node: Tensor  # L x B x (1 + M): the event's node, then the previous node's neighbours
    state_event: Tensor  # L x B x (1 + M) x 1: that node's latest earlier event
    has_fired: Tensor  # the same shape: whether there is one
    absent: Tensor  # L x B x M: padding among the neighbours
    gap: Tensor  # N
    target: Tensor  # N
    at_target: Tensor  # N x R: the edge field at the target
    at_live: Tensor  # N x R: the edge field summed over nodes
    shared: Tensor  # C: the step's sample of nodes
    shared_weight: Tensor  # C: 1 / p
    block_weight: Tensor  # blocks x C: the same, but 1 at the block's targets
    own: Tensor  # blocks x W: the block's targets outside the sample
    own_weight: Tensor  # blocks x W: 1, or 0 for padding
    sources: Tensor  # U: the distinct entries of `node`
    source_count: Tensor  # U
    source_of: Tensor  # N: an index into `sources`


def sample_columns(frequency: np.ndarray, samples: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and their weights 1 / p. Points one apart along the running sums hit each node with chance p."""
    if not samples:
        return np.arange(len(frequency)), np.ones(len(frequency))
    chance = np.minimum(samples * np.sqrt(frequency) / np.sqrt(frequency).sum(), 1)
    sums = chance.cumsum()
    columns = np.searchsorted(sums, np.arange(rng.random(), sums[-1]), "right")
    return columns, 1 / chance[columns]


def collate(
    gap: np.ndarray, events: np.ndarray, stats: Stats, samples: int, rng: np.random.Generator, device: str
) -> Batch:
    gap, node, target = gap / stats.tick, events[:, :-1], events[:, 1:].ravel()
    before = np.pad(gap[:, :-1], ((0, 0), (1, 0)))
    time, at = before.cumsum(1), np.arange(node.shape[1])

    near = np.pad(stats.neighbours[node[:, :-1]], ((0, 0), (1, 0), (0, 0)), constant_values=-1)
    state = np.concatenate([node[..., None], near], -1).swapaxes(0, 1)
    latest = np.stack([np.where(state[i, ..., None] == node[:, None, :i], at[:i], -1).max(-1, initial=-1) for i in at])

    shared, weight = sample_columns(stats.frequency, samples, rng)
    blocks = np.split(target, range(BLOCK, len(target), BLOCK))
    extra = [np.setdiff1d(block, shared) for block in blocks]
    own = np.full((len(blocks), max(map(len, extra))), -1)
    for row, nodes in zip(own, extra, strict=True):
        row[: len(nodes)] = nodes
    sources, source_of, source_count = np.unique(node.ravel(), return_inverse=True, return_counts=True)

    rows = np.unique(np.r_[shared, target, state[state >= 0]])
    slots = {"node": node, "state_node": state, "target": target, "shared": shared, "own": own, "sources": sources}
    arrays = {name: np.searchsorted(rows, nodes) for name, nodes in slots.items()} | {
        "rows": rows,
        "gap_before": before,
        "lag": np.maximum(time[:, :, None] - time[:, None], 0),
        "state_event": latest.clip(min=0)[..., None],
        "has_fired": latest[..., None] >= 0,
        "absent": state[..., 1:] < 0,
        "gap": gap.ravel(),
        "at_target": 1e-3 * rng.random((len(target), EDGE_RATES)),  # the edge fit is no part of a step
        "at_live": rng.random((len(target), EDGE_RATES)),
        "shared_weight": weight,
        "block_weight": np.stack([np.where(np.isin(shared, block), 1, weight) for block in blocks]),
        "own_weight": (own >= 0).astype(float),
        "source_count": source_count.astype(float),
        "source_of": source_of,
    }

    def tensor(x: np.ndarray) -> Tensor:
        dtype = torch.get_default_dtype() if x.dtype.kind == "f" else None
        return torch.tensor(x, dtype=dtype, device=device).contiguous()

    return Batch(samples > 0, **{name: tensor(x) for name, x in arrays.items()})
