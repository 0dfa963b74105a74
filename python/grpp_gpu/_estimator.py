"""The estimator. Its defaults and checks are the library's own: None always asks for the default."""

from __future__ import annotations

import contextlib
import dataclasses
import datetime
import json
import os
import pathlib
import tempfile
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import numpy as np
import pandas as pd

from ._frames import DataFrame, Path, Series, Style, graph_of, source_of
from ._native import Fitted, Session, setting_names
from ._progress import Listener

if TYPE_CHECKING:
    import networkx
    import polars
    import scipy.sparse
    import sklearn.utils

Events: TypeAlias = "Path | pd.DataFrame | polars.DataFrame | Mapping[str, Any] | tuple[Any, ...] | np.ndarray"
Duration: TypeAlias = float | str | datetime.timedelta | np.timedelta64
Time: TypeAlias = Duration | datetime.date | np.datetime64


class NotFittedError(ValueError, AttributeError):
    """The estimator was used before `fit` or `load`."""


def _texts(value: object) -> list[str]:
    """A keyword's value as the command line would take it."""
    if value is None:
        return []
    if isinstance(value, Mapping):
        return [f"{column}={text}" for column, values in value.items() for text in _texts(values)]
    if isinstance(value, list | tuple | set):
        return [text for item in value for text in _texts(item)]
    if isinstance(value, datetime.timedelta | np.timedelta64):
        return [f"{pd.Timedelta(value).as_unit('ns').value}ns"]
    return [os.fspath(value) if isinstance(value, os.PathLike) else str(value)]


def _keywords(**keywords: object) -> dict[str, list[str]]:
    return {name: _texts(value) for name, value in keywords.items()}


@dataclasses.dataclass(kw_only=True, eq=False, repr=False)
class GRPP:
    """A point process over a graph, in scikit-learn's manner.

    The parameters are the flags of `grpp-gpu train`, whose `--help` gives their meanings and defaults. Methods that
    take events also take the flags that say how to read them: `sequence_column`, `time_column`, `node_column`,
    `where`, `time_format` and so on. Those given to `fit` hold for later calls too.
    """

    model: str | None = None
    dim: int | None = None
    epochs: int | None = None
    seed: int | None = None
    calendar: str | None = None
    patience: int | None = None
    lr: float | None = None
    batch_events: int | None = None
    dropout: float | None = None
    weight_decay: float | None = None
    gamma: float | None = None
    points: int | None = None
    samples: int | None = None
    window: int | None = None
    edge_shrink: float | None = None
    only_graph_edges: bool | None = None
    once: str | None = None
    ties: str | None = None
    split: str | None = None
    split_ratio: str | None = None
    end: Time | None = None
    duration: Duration | None = None
    device: str | None = None
    threads: int | None = None
    verbose: bool = True

    def fit(
        self,
        events: Events,
        valid: Events | None = None,
        test: Events | None = None,
        graph: Events | networkx.Graph | None = None,
        *,
        out: Path | None = None,
        resume: bool | None = None,
        overwrite: bool | None = None,
        **options: object,
    ) -> Self:
        """Trains on `events`, from which `valid` and `test` are cut unless they are given.

        With `out`, the run and its checkpoints are written to that folder, and `resume` goes on after an interruption.
        """
        source, style = source_of(events)
        held_out = [None if it is None else source_of(it, name)[0] for name, it in (("valid", valid), ("test", test))]
        settings = _keywords(**{name: getattr(self, name) for name in setting_names()})
        keywords = _keywords(out=out, resume=resume, overwrite=overwrite, **options)
        with self._running() as running:
            fitted = Fitted.train(*running, (source, held_out[0], held_out[1]), graph_of(graph), settings, keywords)
        style.keep(None, fitted.taken()[1])  # A saved model should not carry the training data's ids.
        self._fitted, self._style = fitted, style
        return self

    def evaluate(self, events: Events, **options: object) -> dict[str, Any]:
        """All scores, as from `grpp-gpu eval --json`."""
        with self._running() as running:
            return dict(json.loads(self._model.score(*running, source_of(events)[0], _keywords(**options))))

    def score(self, events: Events, y: None = None, **options: object) -> float:
        """The log-likelihood per event; higher is better. `y` is there for scikit-learn, and is not used."""
        return float(self.evaluate(events, **options)["log_likelihood"])

    def predict(
        self,
        events: Events,
        *,
        top: int | None = None,
        every_event: bool | None = None,
        now: Time | None = None,
        **options: object,
    ) -> DataFrame:
        """The likeliest next nodes of each sequence, and when."""
        return self._ask("predict", events, _keywords(top=top, every_event=every_event, now=now, **options))

    def forecast(
        self,
        events: Events,
        horizon: Duration,
        *,
        samples: int | None = None,
        now: Time | None = None,
        top: int | None = None,
        **options: object,
    ) -> DataFrame:
        """How many more events each sequence will have within `horizon`, and at which nodes."""
        return self._ask("forecast", events, _keywords(horizon=horizon, samples=samples, now=now, top=top, **options))

    def influence(self, method: str | None = None, top: int | None = None) -> DataFrame:
        """Who influences whom: `source`, `target` and `weight`, strongest first."""
        nodes = self.nodes_
        return self._style.table(self._edges(method, top), source=nodes, target=nodes)

    def influence_matrix(
        self, method: str | None = None, top: int | None = None
    ) -> tuple[scipy.sparse.csr_array, Series]:
        """The influence of each row's node on each column's, and the nodes in that order."""
        import scipy.sparse

        nodes = self.nodes_
        source, target, weight = (np.frombuffer(data, dtype) for _, dtype, data in self._edges(method, top))
        return scipy.sparse.csr_array((weight, (source, target)), shape=(len(nodes), len(nodes))), nodes

    def influence_graph(self, method: str | None = None, top: int | None = None) -> networkx.DiGraph:
        """The influence graph, with every node, and a `weight` on each edge."""
        import networkx

        edges, graph = self.influence(method, top), networkx.DiGraph()
        graph.add_nodes_from(self.nodes_.to_list())
        graph.add_weighted_edges_from(zip(*(edges[column].to_list() for column in edges.columns), strict=True))
        return graph

    def save(self, folder: Path, *, overwrite: bool = False) -> None:
        """Writes a run folder, which the command line can use too."""
        self._model.save(folder, overwrite)

    @classmethod
    def load(cls, path: Path, **params: object) -> Self:
        """Reads a run folder or a model file. `params` are for such things as `device` and `threads`."""
        fitted = Fitted.open(path)
        self = cls(**json.loads(fitted.facts())[0]).set_params(**params)
        self._fitted, self._style = fitted, Style()
        return self

    @property
    def nodes_(self) -> Series:
        """The nodes that the model knows."""
        names = self._model.names()
        return self._style.restore("node", names).rename("node")

    @property
    def metrics_(self) -> dict[str, Any] | None:
        """The run's `metrics.json`, or None for a bare model file."""
        metrics: dict[str, Any] | None = json.loads(self._model.facts())[1]
        return metrics

    @property
    def history_(self) -> DataFrame:
        """A row for each epoch."""
        epochs = json.loads(self._model.facts())[2]
        return self._style.frame({name: [epoch[name] for epoch in epochs] for name in (epochs[0] if epochs else ())})

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def set_params(self, **params: object) -> Self:
        if unknown := params.keys() - self.get_params().keys():
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
        vars(self).update(params)
        return self

    def __repr__(self) -> str:
        given = (field.name for field in dataclasses.fields(self) if getattr(self, field.name) is not field.default)
        return f"{type(self).__name__}({', '.join(f'{name}={getattr(self, name)!r}' for name in given)})"

    def __sklearn_is_fitted__(self) -> bool:
        return "_fitted" in vars(self)

    def __sklearn_tags__(self) -> sklearn.utils.Tags:
        from sklearn.utils import Tags, TargetTags

        return Tags(estimator_type="density_estimator", target_tags=TargetTags(required=False))

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the run's files, and no device."""
        state = {name: value for name, value in vars(self).items() if name != "_session"}
        if "_fitted" in state:
            with tempfile.TemporaryDirectory() as folder:
                self._fitted.dump(folder)
                state["_fitted"] = {file.name: file.read_bytes() for file in pathlib.Path(folder).iterdir()}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "_fitted" in state:
            with tempfile.TemporaryDirectory() as folder:
                for name, data in state["_fitted"].items():
                    pathlib.Path(folder, name).write_bytes(data)
                self._fitted = Fitted.open(folder)

    @property
    def _model(self) -> Fitted:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError("this GRPP is not fitted yet: call fit, or use GRPP.load")
        return self._fitted

    @contextlib.contextmanager
    def _running(self) -> Iterator[tuple[Session, Listener]]:
        # Threads do not survive a fork, so a child needs a session of its own.
        key = (self.device, self.threads, os.getpid())
        if vars(self).get("_session", [None])[0] != key:
            self._session = key, Session(_keywords(device=self.device, threads=self.threads))
        with contextlib.closing(Listener(self.verbose)) as listener:
            yield self._session[1], listener

    def _ask(self, question: str, events: Events, keywords: dict[str, list[str]]) -> DataFrame:
        model, (source, style) = self._model, source_of(events)
        with self._running() as running:
            table, sequences, offset, taken = getattr(model, question)(*running, source, keywords)
        style.keep(*taken)
        sequence, node = style.restore("sequence", sequences), style.restore("node", model.names())
        return style.table(table, offset, sequence=sequence, node=node)

    def _edges(self, method: str | None, top: int | None) -> list[tuple[str, str, bytearray]]:
        with self._running() as running:
            return self._model.influence(*running, _keywords(method=method, top=top))
