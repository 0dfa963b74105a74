"""Print the machine's f32 matrix-product rate as JSON: `matmul_rate.py torch|numpy cpu|gpu THREADS`."""

import json
import sys
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import torch


def best_rate(product: Callable[[], object], size: int) -> float:
    """In operations a second, two to a multiply-add. A ceiling, so the best run counts."""
    seconds: list[float] = []
    while len(seconds) < 3 or sum(seconds) < 1:
        start = time.perf_counter()
        product()
        seconds.append(time.perf_counter() - start)
    return 2 * size**3 / min(seconds)


def torch_product(a: torch.Tensor, b: torch.Tensor, out: torch.Tensor) -> float:
    return torch.mm(a, b, out=out)[0, 0].item()  # waits for the device


def main(library: str, device: str, threads: str) -> None:
    torch.set_num_threads(int(threads))
    rates = []
    for size in (4096, 8192) if device == "gpu" else (1024, 2048, 4096):
        a, b, out = torch.randn(3, size, size, device="cuda" if device == "gpu" else "cpu")
        if library == "torch":
            rates.append(best_rate(partial(torch_product, a, b, out), size))
        else:
            rates.append(best_rate(partial(np.matmul, a.numpy(), b.numpy(), out.numpy()), size))
    print(json.dumps({"flops": max(rates)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
