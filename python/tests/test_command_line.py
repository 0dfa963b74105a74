"""The same data gives the same numbers as on the command line, and either opens the other's runs."""

import json
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from conftest import CommandLine
from pandas.testing import assert_frame_equal

from grpp_gpu import GRPP


def dates(seconds: pd.Series) -> pd.Series:
    return pd.Timestamp("2024-03-30 20:00:00.250") + pd.to_timedelta(seconds, unit="s")


TIMES = {
    "integers": lambda time: time + 1_700_000_000_000_000_000,
    "floats": lambda time: time / 7 + 1.7e9,
    "singles": lambda time: (time / 7).astype("float32"),
    "text": lambda time: dates(time).dt.strftime("%d/%m/%Y %H:%M:%S"),
    "naive": dates,
    "nanoseconds": lambda time: pd.to_datetime(time * 1001 + 1_700_000_000_000_000_000),
    "across a change of clocks": lambda time: dates(time).dt.tz_localize("UTC").dt.tz_convert("Europe/Paris"),
}


def to_polars(frame: pd.DataFrame) -> pl.DataFrame:
    """Without pyarrow."""
    zone = getattr(frame["time"].dtype, "tz", None)
    frame = frame.assign(time=frame["time"].dt.tz_convert(None)) if zone else frame
    converted = pl.DataFrame(
        {name: it.to_list() if it.dtype.kind == "O" else it.to_numpy() for name, it in frame.items()}
    )
    return converted.with_columns(pl.col("time").dt.convert_time_zone(str(zone))) if zone else converted


@pytest.mark.parametrize("times", TIMES)
def test_a_frame_trains_the_same_model_as_its_csv(
    times: str, events: pd.DataFrame, tiny: Callable[..., GRPP], cli: CommandLine, tmp_path: Path
) -> None:
    frame, file = events.assign(time=TIMES[times](events["time"])), tmp_path / "events.csv"
    frame.to_csv(file, index=False)
    cli.train(file, "--out", tmp_path / "cli")
    expected = json.loads((tmp_path / "cli" / "metrics.json").read_text())
    for given in (frame, to_polars(frame), file):
        metrics = tiny().fit(given).metrics_
        assert [metrics[key] for key in ("fingerprint", "valid", "test")] == [
            expected[key] for key in ("fingerprint", "valid", "test")
        ]


def test_results_match(model: GRPP, events: pd.DataFrame, cli: CommandLine, tmp_path: Path) -> None:
    run, file = tmp_path / "run", tmp_path / "events.csv"
    model.save(run)
    events.to_csv(file, index=False)
    assert model.evaluate(events) == json.loads(cli.text("eval", run, file, "--json"))
    pairs = [
        (model.predict(events), ("predict", run, file)),
        (model.predict(events, top=2, every_event=True), ("predict", run, file, "--top=2", "--every-event")),
        (
            model.forecast(events, 30, samples=9, seed=5),
            ("forecast", run, file, "--horizon=30", "--samples=9", "--seed=5"),
        ),
        (model.influence(), ("graph", run)),
        (model.influence("adjacency", top=3), ("graph", run, "--method=adjacency", "--top=3")),
    ]
    for found, words in pairs:
        # The command line rounds: to six digits, and these times to three decimals.
        expected, times = cli.table(*words), found.filter(like="time").columns
        assert_frame_equal(found.drop(columns=times).astype(float), expected.drop(columns=times).astype(float))
        np.testing.assert_allclose(found[times], expected[times], atol=6e-4, rtol=0)
        assert list(found.columns) == list(expected.columns)


def test_now_needs_a_zone_across_a_change_of_clocks(events: pd.DataFrame, tiny: Callable[..., GRPP]) -> None:
    frame = events.assign(time=TIMES["across a change of clocks"](events["time"]))
    model = tiny().fit(frame)
    for given in (frame, to_polars(frame)):
        with pytest.raises(ValueError, match="needs a time zone"):
            model.predict(given, now="2024-04-01 12:00")
        assert len(model.predict(given, now=pd.Timestamp("2024-04-01 12:00", tz="Europe/Paris"), top=1)) == 60


def test_dates_match_and_keep_their_zone(
    events: pd.DataFrame, tiny: Callable[..., GRPP], cli: CommandLine, tmp_path: Path
) -> None:
    frame, file = events.assign(time=dates(events["time"]).dt.tz_localize("Asia/Tokyo")), tmp_path / "events.csv"
    model, now = tiny().fit(frame, out=tmp_path / "run"), "2024-03-31 13:00:00"
    frame.to_csv(file, index=False)
    expected = pd.to_datetime(cli.table("predict", tmp_path / "run", file, "--now", now)["time_q05"], format="ISO8601")
    found = model.predict(frame, now=pd.Timestamp(now))["time_q05"]
    assert str(found.dt.tz) == "Asia/Tokyo"
    assert (found - expected).abs().max() <= pd.Timedelta("1ms")
    from_polars = model.predict(to_polars(frame), now=now)["time_q05"]
    assert from_polars.dtype == pl.Datetime("us", "Asia/Tokyo")
    assert from_polars.to_list() == found.to_list()
    assert_frame_equal(model.forecast(frame, pd.Timedelta("30s"), samples=5), model.forecast(frame, 30, samples=5))


def test_a_graph_and_named_splits_match(
    events: pd.DataFrame, tiny: Callable[..., GRPP], cli: CommandLine, tmp_path: Path
) -> None:
    import networkx

    graph = pd.DataFrame({"source": [10, 20], "target": [20, 30], "weight": [1, 2.5]})
    train, valid, test = (events[events["sequence"] % 3 == part] for part in range(3))
    for name, frame in {"train": train, "valid": valid, "test": test, "graph": graph}.items():
        frame.to_csv(tmp_path / f"{name}.csv", index=False)
    cli.train(tmp_path, "--graph", tmp_path / "graph.csv", "--out", tmp_path / "run")
    loaded = GRPP.load(tmp_path / "run", device="cpu", threads=1)
    assert (loaded.dim, loaded.seed) == (16, 3)
    directed = networkx.from_pandas_edgelist(graph, edge_attr="weight", create_using=networkx.DiGraph)
    for given in (graph, directed, tmp_path / "graph.csv"):
        model = tiny().fit(train, valid, test, given)
        assert model.metrics_["fingerprint"] == loaded.metrics_["fingerprint"]
        assert model.score(test) == loaded.score(test)


def test_fit_never_replaces_its_input(events: pd.DataFrame, tiny: Callable[..., GRPP], tmp_path: Path) -> None:
    file = tmp_path / "history.csv"
    events.to_csv(file, index=False)
    before, model = file.read_bytes(), tiny(model="markov")
    with pytest.raises(ValueError, match="would replace an input"):
        model.fit(file, out=tmp_path, overwrite=True)
    with pytest.raises(RuntimeError, match=r"already holds history\.csv"):
        model.fit(events).save(tmp_path)
    assert file.read_bytes() == before


def test_nothing_stray_is_printed_without_a_desktop() -> None:
    script = "import grpp_gpu; grpp_gpu.GRPP(model='markov', verbose=False).fit(([0, 1, 3, 4, 6], [1, 2, 1, 2, 1]))"
    bare = {name: value for name, value in os.environ.items() if name not in ("XDG_RUNTIME_DIR", "NODEVICE_SELECT")}
    assert subprocess.run([sys.executable, "-c", script], env=bare, capture_output=True, check=True).stderr == b""
