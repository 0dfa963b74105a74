"""What goes in as a frame, and what comes back."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import polars as pl
import pytest
from pandas.testing import assert_frame_equal

from grpp_gpu import GRPP


def test_predictions_are_right_and_join_back(model: GRPP, events: pd.DataFrame) -> None:
    last = events.sort_values("time").groupby("sequence", as_index=False).last()
    joined = last.merge(model.predict(events, top=1), on="sequence", suffixes=("", "_next"))
    assert len(joined) == 60
    assert (joined["node_next"] == joined["node"] % 40 + 10).all()
    assert (joined["position"] == 6).all()
    assert (joined["time_q50"] - joined["time"]).between(1, 30).all()


def test_arrays_and_named_columns_read_alike(model: GRPP, events: pd.DataFrame) -> None:
    expected, columns = model.predict(events), {name: events[name].to_numpy() for name in events}
    for given in (columns, tuple(columns.values()), events.to_records(index=False)):
        assert_frame_equal(model.predict(given), expected)
    renamed = pd.concat([events.assign(keep=1), events.assign(keep=0)]).set_axis(["a", "b", "c", "keep"], axis=1)
    found = model.predict(renamed, sequence_column="a", time_column="b", node_column="c", where={"keep": 1})
    assert_frame_equal(found, expected)


@pytest.mark.parametrize("dtype", ["int16", "Int64", "category", "string"])
def test_pandas_dtypes_come_back(dtype: str, model: GRPP, events: pd.DataFrame) -> None:
    # One event, so most of the predicted nodes are not in the frame.
    frame = events.astype({"sequence": dtype, "node": dtype}).head(1)
    found = model.predict(frame)
    assert list(found[["sequence", "node"]].dtypes) == list(frame[["sequence", "node"]].dtypes)
    assert sorted(found["node"].astype(int)) == [10, 20, 30, 40]


@pytest.mark.parametrize("dtype", [pl.UInt16, pl.String, pl.Categorical])
def test_polars_in_polars_out(dtype: pl.DataType, model: GRPP, events: pd.DataFrame) -> None:
    frame = pl.DataFrame(events.to_dict("list")).with_columns(pl.col("sequence", "node").cast(pl.String).cast(dtype))
    for rows in (1, len(events)):
        found, expected = model.predict(frame.head(rows)), model.predict(events.head(rows))
        assert found["sequence"].dtype == found["node"].dtype == dtype
        assert found.with_columns(pl.col("sequence", "node").cast(pl.String).cast(int)).to_dict(
            as_series=False
        ) == expected.to_dict("list")


def test_an_unknown_node_warns_and_leaves_a_row_of_blanks(model: GRPP) -> None:
    columns = {"sequence": [" a", "b"], "time": [0, 0], "node": [10, 99]}
    with pytest.warns(UserWarning, match="at unknown nodes.* are left out: 1") as caught:
        found, forecast = model.predict(columns, top=1), model.forecast(pl.DataFrame(columns), 5, samples=5)
    assert caught[0].filename == __file__
    assert found["sequence"].to_list() == [" a", "b"]
    assert found["node"].to_list() == [20, pd.NA]
    assert found.iloc[1, 2:].isna().all()
    assert forecast.row(-1) == ("b", *[None] * 7)


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize(
    ("column", "values"),
    [
        ("sequence", ["a", "a", None]),
        ("node", [10, 20, np.nan]),
        ("time", [0, 1, None]),
        ("time", [0, 1, np.nan]),
        ("time", np.array(["2024-01-01", "2024-01-02", "NaT"], "M8[ms]")),
    ],
)
def test_a_missing_value_names_its_row(library: Callable, column: str, values: list, model: GRPP) -> None:
    columns = {"sequence": [1, 1, 1], "time": [0, 1, 2], "node": [10, 20, 30], column: np.asarray(values)}
    frame = library(
        {name: it.tolist() if it is columns[column] and it.dtype == object else it for name, it in columns.items()}
    )
    with pytest.raises(ValueError, match=rf"events, row 2 \(from 0\): the {column} is missing"):
        model.predict(frame)


def test_influence_in_three_forms(tiny: Callable[..., GRPP], events: pd.DataFrame) -> None:
    model = tiny(epochs=None).fit(events)
    edges = model.influence()
    weights = {(source, target): weight for source, target, weight in edges.itertuples(index=False)}
    assert set(list(weights)[:4]) == {(10, 20), (20, 30), (30, 40), (40, 10)}
    matrix, nodes = model.influence_matrix()
    assert {(nodes[row], nodes[column]): weight for (row, column), weight in matrix.todok().items()} == weights
    graph = model.influence_graph(top=1)
    assert sorted(graph) == [10, 20, 30, 40]
    assert list(graph.edges(data="weight")) == [next(edges.itertuples(index=False, name=None))]


@pytest.mark.parametrize("name", [None, "time", "arrived"])
def test_an_index_of_dates_is_the_time(name: str | None, tiny: Callable[..., GRPP], events: pd.DataFrame) -> None:
    frame = events.assign(time=pd.to_datetime(events["time"], unit="s", utc=True))
    model = tiny(model="markov").fit(frame.set_index("time").rename_axis(name))
    assert model.metrics_["fingerprint"] == tiny(model="markov").fit(frame).metrics_["fingerprint"]
    found = model.predict(frame.set_index(["sequence", "time"]), time_column="time")
    assert_frame_equal(found, model.predict(frame, time_column="time"))


def test_a_column_of_times_wins_over_the_index(model: GRPP, events: pd.DataFrame) -> None:
    frame = events.set_index(pd.date_range("2024", periods=len(events), name="timestamp"))
    assert_frame_equal(model.predict(frame), model.predict(events))


def test_timedeltas_are_seconds_and_come_back(tiny: Callable[..., GRPP], events: pd.DataFrame) -> None:
    frame = events.assign(time=pd.to_timedelta(events["time"] * 1000, unit="ms"))
    model, in_seconds = tiny().fit(frame), tiny().fit(events)
    expected = in_seconds.predict(events, now=70_000)["time_q50"]
    for given in (frame, pl.DataFrame({name: column.to_numpy() for name, column in frame.items()})):
        found = model.predict(given, now=pd.Timedelta(seconds=70_000))["time_q50"].to_numpy()
        np.testing.assert_allclose(found / np.timedelta64(1, "s"), expected, atol=1e-6, rtol=0)


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame])
def test_a_row_may_hold_a_sequence_as_lists(library: Callable, model: GRPP) -> None:
    lists = {"sequence": [5, 6, 7], "time": [[0, 9], [], [3]], "node": [[10, 20], [], [40]], "labels": [[1], [], []]}
    rows = {"sequence": [5, 5, 7], "time": [0, 9, 3], "node": [10, 20, 40]}
    assert model.predict(library(lists)).equals(model.predict(library(rows)))
    with pytest.raises(ValueError, match="differ in length"):
        model.predict(library(lists), node_column="labels")


def test_fit_looks_at_values_and_remembers(tiny: Callable[..., GRPP], events: pd.DataFrame) -> None:
    frame = events.rename(columns={"node": "event_id", "sequence": "id"}).assign(label="-", items=[{}] * len(events))
    model = tiny(model="markov").fit(frame)
    assert sorted(model.nodes_) == [10, 20, 30, 40]
    assert model.score(frame.assign(label=events["sequence"] % 2)) == model.score(frame)
    with pytest.warns(UserWarning, match='"event_id" as its node column'):
        assert model.score(frame.rename(columns={"event_id": "node"})) == model.score(frame)


def test_joined_times_and_no_node(tiny: Callable[..., GRPP]) -> None:
    frame = pd.DataFrame({"case": np.arange(60) // 3, "on": 240131, "at": np.tile([5959, 10000, 10002], 20)})
    model = tiny(model="markov").fit(frame, time_column=["on", "at"], time_format="%y%m%d %H%M%S", node_column="none")
    assert [model.metrics_["data"]["gaps"][key] for key in ("smallest", "largest")] == [1, 2]
    assert set(model.predict(frame)["node"]) == {"event"}


@pytest.mark.parametrize("run", [1, 5000])
def test_a_long_frame_is_judged_by_its_whole_column(run: int, tiny: Callable[..., GRPP]) -> None:
    row = np.arange(10_000)
    frame = pd.DataFrame({"case": row // 10, "time": row, "activity": row // run % 2, "event_id": row % 7})
    model = tiny(model="markov").fit(frame)
    assert model.nodes_.dtype == np.int64
    assert sorted(model.nodes_) == [0, 1]
    assert '"event_id" could be too' in model.metrics_["data"]["files"][0]["warnings"][0]
