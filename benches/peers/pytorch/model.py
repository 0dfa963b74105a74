"""The `grpp` model's training loss. Shapes are fixed and nothing waits for the device, so a CUDA graph can hold it.

The explicit dtypes stop CUDA's autocast from widening the large tensors again.
"""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .batch import BLOCK, EDGE_RATES, NEIGHBOURS, Batch, Stats

GAMMA = 0.01
STRIP = 32  # rows of the pairwise term at a time, which skips most of its masked half on long sequences
Rows = tuple[Tensor, Tensor]  # of `node` and `b_node`


def softplus(x: Tensor) -> Tensor:
    return F.softplus(x, threshold=40)


def log_softplus(x: Tensor) -> Tensor:
    return torch.where(x < -30, x, softplus(x.clamp(min=-30)).log())


def decay(ticks: Tensor, rate: Tensor) -> Tensor:
    return (ticks[..., None] * -rate).clamp_(min=-60).exp_()  # the cap keeps denormals out


def matvec(matrix: Tensor, vector: Tensor) -> Tensor:
    """The compiler fuses a sum, but eager mode would store its terms."""
    if torch.compiler.is_compiling():
        return (matrix * vector[..., None, :]).sum(-1)
    return (matrix @ vector[..., None])[..., 0]


def look_up(table: Tensor, slots: Tensor) -> Tensor:
    return table.index_select(0, slots.flatten()).view(*slots.shape, *table.shape[1:])


class Grpp(nn.Module):
    def __init__(self, stats: Stats, dim: int, points: int, dropout: float = 0.2) -> None:
        super().__init__()
        self.log_mean, self.log_std, self.step = stats.log_mean, stats.log_std, stats.step
        self.points, self.dropout = points, dropout

        def uniform(*shape: int) -> nn.Parameter:
            return nn.Parameter((torch.rand(*shape) * 2 - 1) / math.sqrt(dim))

        def tensor(x: np.ndarray) -> Tensor:
            return torch.tensor(x, dtype=torch.get_default_dtype())

        rate = stats.frequency / stats.frequency.sum() / stats.mean_gap / 2
        self.node = nn.Parameter(torch.randn(len(rate), dim).mul_(0.1))
        self.b_node = nn.Parameter(tensor(np.log(np.expm1(rate))))
        self.w_gap = nn.Parameter(torch.randn(dim) * 0.3)
        self.lstm = nn.LSTM(dim, dim, batch_first=True)
        self.lstm.get_parameter("bias_hh_l0").requires_grad_(False).zero_()
        self.w_state = uniform(2 * dim, dim)  # w_local and w_self, transposed and stacked
        self.drive, self.query, self.gate_i, self.base, self.own, self.ffn = (nn.Linear(dim, dim) for _ in range(6))
        self.key, self.gate_j = (nn.Linear(dim, dim, bias=False) for _ in range(2))
        self.v_score = uniform(dim)
        self.w_edge = nn.Parameter(torch.zeros(EDGE_RATES, dim))
        self.b_edge = nn.Parameter(torch.full((EDGE_RATES,), math.log(1e-3 + 0.5 / EDGE_RATES)))
        self.omega = nn.Parameter(torch.eye(dim) * 0.1)
        self.b_graph = nn.Parameter(torch.tensor([-math.log(len(rate))]))
        self.rate = nn.Buffer(tensor(np.geomspace(1 / stats.span, 1, dim)))
        self.edge_rate = nn.Buffer(tensor(np.geomspace(1 / stats.reach, 1, EDGE_RATES)))

    def drop(self, x: Tensor) -> Tensor:
        return F.dropout(x, self.dropout)

    def embed(self, node: Tensor, gap: Tensor) -> Tensor:
        return self.drop(node) + ((gap.log1p() - self.log_mean) / self.log_std)[..., None] * self.w_gap

    def advance(self, past: Tensor, h: Tensor, weights: Tensor, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        """One event of the graph propagation: all states so far, and the newest."""
        drive, static, event, has_fired, absent = inputs
        state = torch.where(has_fired, past.gather(1, event.expand_as(static)), static)
        own, near = state.split([1, NEIGHBOURS], 1)
        score = (near * h[:, None]).sum(2, dtype=h.dtype) / math.sqrt(h.shape[1])
        weight = score.masked_fill(absent, -1e4).softmax(-1, dtype=h.dtype).masked_fill(absent, 0)
        local = (weight[..., None] * near).sum(1, dtype=h.dtype)
        h = drive.addmm(torch.cat([local, own[:, 0]], 1), weights).tanh()
        return torch.cat([past, h[:, None]], 1), h

    def propagate(self, b: Batch, drive: Tensor, static: Tensor) -> Tensor:
        weights = self.w_state.to(drive.dtype)
        first, *rest = zip(*(x.unbind() for x in (drive, static, b.state_event, b.has_fired, b.absent)), strict=True)
        h = first[0].addmm(first[1][:, 0], weights[drive.shape[2] :]).tanh()
        past = h[:, None].clone()
        for inputs in rest:
            past, h = self.advance(past, h, weights, *inputs)
        return past

    def excite(self, h: Tensor, lag: Tensor) -> Tensor:
        key, gate_j, end, strips = self.key(h), self.gate_j(h), 0, []
        for query, gate_i in zip(self.query(h).split(STRIP, 1), self.gate_i(h).split(STRIP, 1), strict=True):
            start, end = end, end + query.shape[1]
            later = torch.ones(end - start, end, dtype=torch.bool, device=h.device).triu(start + 1)
            score = matvec((query[:, :, None] + key[:, None, :end]).tanh_(), self.v_score)
            beta = score.masked_fill(later, -1e4).softmax(-1, dtype=h.dtype)
            gate = (gate_i[:, :, None] + gate_j[:, None, :end]).sigmoid_()
            left = decay(lag[:, start:end, :end], self.rate).to(h.dtype)
            strips.append((beta[..., None] * h[:, None, :end] * gate * left).sum(2, dtype=h.dtype))
        return self.own(h) + torch.cat(strips, 1)

    def total(self, b: Batch, latent: Tensor, shared: Rows, own: Rows) -> Tensor:
        """N x Q: the latent intensity summed over nodes. The sample is one large product for all blocks."""
        if not b.sampled:
            return softplus(F.linear(latent, *shared)).sum(-1)
        blocks, (intervals, points, dim) = len(b.own), latent.shape
        if padding := blocks * BLOCK - intervals:
            latent = F.pad(latent, (0, 0, 0, 0, 0, padding))
        latent = latent.view(blocks, -1, dim)
        total = matvec(softplus(F.linear(latent, *shared)), b.block_weight)
        if b.own.shape[1]:
            total = total + matvec(softplus(own[1][:, None].baddbmm(latent, own[0].mT)), b.own_weight)
        return total.view(-1, points)[:intervals]

    def nll(self, b: Batch, h: Tensor, target: Rows, shared: Rows, own: Rows) -> Tensor:
        excitation = self.drop(self.excite(h, b.lag)).flatten(0, 1)
        h = h.flatten(0, 1)
        base, gain = self.drop(self.base(h).sigmoid()), softplus(F.linear(h, self.w_edge, self.b_edge))

        def latent(tau: Tensor) -> Tensor:
            z = base[:, None] + excitation[:, None] * decay(tau, self.rate).to(h.dtype)
            return z + F.silu(self.ffn(z))

        x = (torch.arange(self.points, device=h.device) + torch.rand_like(b.gap)[:, None]) / self.points
        gap = (b.gap - self.step / 2).clamp(min=0).lerp(b.gap + self.step / 2, torch.rand_like(b.gap))[:, None]
        tau = (x * gap.log1p()).expm1()
        integral = (self.total(b, latent(tau), shared, own) * gap.log1p() * (1 + tau)).mean(1)
        integral = integral - (gain * b.at_live * (-gap * self.edge_rate).expm1()).sum(1)
        logit = (latent(gap)[:, 0] * target[0]).sum(1) + target[1]
        along_edges = (gain * self.edge_rate * decay(gap[:, 0], self.edge_rate) * b.at_target).sum(1)
        return (integral - torch.logaddexp(log_softplus(logit), along_edges.clamp(min=1e-30).log())).mean()

    def regulariser(self, b: Batch, sources: Tensor, source: Tensor, target: Tensor, shared: Tensor) -> Tensor:
        """The sum over columns is done once for each distinct source. The observed step is the draw from the prior."""
        sums = matvec(softplus(sources @ shared.T + self.b_graph), b.shared_weight)
        drawn = log_softplus((source * target).sum(1) + self.b_graph)
        return ((sums * b.source_count).sum() - drawn.sum()) / len(drawn)

    def forward(self, b: Batch) -> Tensor:
        """The look-ups stay out of the compiled parts, where their gradients would become atomic additions."""
        encoded = self.lstm(self.embed(look_up(self.node, b.node), b.gap_before))[0]
        drive = self.drive(self.drop(encoded).transpose(0, 1).contiguous())
        h = self.propagate(b, drive, look_up(self.node, b.state_node).to(drive.dtype))
        target, shared, own = ((look_up(self.node, x), look_up(self.b_node, x)) for x in (b.target, b.shared, b.own))
        sources = look_up(self.node, b.sources) @ self.omega
        graph = self.regulariser(b, sources, look_up(sources, b.source_of), target[0], shared[0])
        return self.nll(b, h, target, shared, own) + GAMMA * graph
