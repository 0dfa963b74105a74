import io
import os
import subprocess
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from grpp_gpu import GRPP

TINY = {"dim": 16, "epochs": 4, "seed": 3, "device": "cpu", "threads": 1}


@pytest.fixture(scope="session")
def events() -> pd.DataFrame:
    """Each sequence goes round the nodes 10, 20, 30, 40, from any of them. The rows are shuffled."""
    random = np.random.default_rng(0)
    sequence, step = np.repeat(np.arange(60), 6), np.tile(np.arange(6), 60)
    time = 1000 * sequence + 10 * step + random.integers(0, 8, 360)
    frame = pd.DataFrame({"sequence": sequence + 100, "time": time, "node": (sequence + step) % 4 * 10 + 10})
    return frame.sample(frac=1, random_state=0)


@pytest.fixture(scope="session")
def tiny() -> Callable[..., GRPP]:
    return lambda **params: GRPP(**{**TINY, "verbose": False, **params})


@pytest.fixture(scope="session")
def model(tiny: Callable[..., GRPP], events: pd.DataFrame) -> GRPP:
    return tiny().fit(events)


class CommandLine:
    def __init__(self) -> None:
        built = Path(__file__).parents[2] / "target" / "debug" / ("grpp-gpu.exe" if os.name == "nt" else "grpp-gpu")
        self.binary = Path(os.environ.get("GRPP_GPU_BINARY", built))
        assert self.binary.exists(), "run `cargo build`, or set GRPP_GPU_BINARY"

    def text(self, *words: object) -> str:
        command = [self.binary, *map(str, words), "--device=cpu", "--threads=1"]
        return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout

    def table(self, *words: object) -> pd.DataFrame:
        return pd.read_csv(io.StringIO(self.text(*words)))

    def train(self, *words: object) -> None:
        self.text("train", *words, *(f"--{name}={TINY[name]}" for name in ("dim", "epochs", "seed")))


@pytest.fixture(scope="session")
def cli() -> CommandLine:
    return CommandLine()
