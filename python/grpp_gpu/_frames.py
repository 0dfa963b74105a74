"""Frames go to the library as whole columns, and results come back in the same dtypes."""

import contextlib
import datetime
import os
import sys
import unicodedata
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

# Of pandas or of polars, which is optional.
Series: TypeAlias = Any
DataFrame: TypeAlias = Any
Array: TypeAlias = NDArray[Any]
Path: TypeAlias = str | os.PathLike[str]


class Style:
    """How an input looked: its library, its zone, and the distinct values of its columns. This one is pandas."""

    def __init__(self) -> None:
        # By column number until `keep`, and then by role.
        self.distinct: dict[int | str, tuple[Series, list[str]]] = {}
        self.zone: Any = None

    def export(self, column: Series, at: int, is_time: bool) -> object:
        """A column as `Column` in src/python/frames.rs takes it."""
        # With a missing value it goes as text, and the library names the row.
        if is_time and len(column) and (values := self.times(column)) is not None:
            if values.dtype.kind == "m":
                return values.view(np.int64), int(np.array(1, values.dtype).astype("m8[ns]").view(np.int64)), ["0s"]
            if values.dtype.kind == "M":
                tick = np.array(1, values.dtype).astype("M8[ns]").view(np.int64)
                offsets = self.wall_times(column) - values if self.zone else np.zeros(1)
                samples = self.take(column, np.array([0, offsets.argmin(), offsets.argmax()]))
                return values.view(np.int64), int(tick), self.factorise(samples)[2]
            if values.dtype in (np.float32, np.float64):
                return np.require(values, requirements="A")
            if values.dtype.kind in "iu" and np.can_cast(values.dtype, np.int64):
                return np.require(values, np.int64, "A")
        codes, distinct, labels = self.factorise(column)
        self.distinct[at] = distinct, labels
        return codes.astype(np.int64, copy=False), labels

    def keep(self, sequence: int | None, node: int | None) -> None:
        """Keeps the distinct values of the columns that the library took for these."""
        taken = {"sequence": sequence, "node": node}
        self.distinct = {role: self.distinct[at] for role, at in taken.items() if at in self.distinct}

    def restore(self, role: str, names: list[str]) -> Series:
        """The library's names as values of the input's column, or as text if they cannot be."""
        text = self.series(names)
        if role not in self.distinct:
            return text
        distinct, labels = self.distinct[role]
        if labels == names:
            return distinct
        places = {unicodedata.normalize("NFC", label.strip()): place for place, label in enumerate(labels)}
        with contextlib.suppress(KeyError):
            return self.take(distinct, np.array([places[name] for name in names]))
        # The model knows nodes that this input lacks.
        cast = self.cast(text, distinct)
        return cast if cast is not None and self.factorise(cast)[2] == names else text

    def table(self, table: list[tuple[str, str, bytearray]], offset: int | None = None, **names: Series) -> DataFrame:
        """A result as a frame. The columns in `names` hold indices into them."""
        columns = {}
        for name, dtype, data in table:
            values = np.frombuffer(data, dtype)
            if name in names:
                columns[name] = self.take(names[name], values)
            elif values.dtype.kind == "M" and offset is not None:
                columns[name] = self.zoned(values, offset)
            else:
                columns[name] = self.nullable(values)
        return self.frame(columns)

    def column(self, frame: DataFrame, at: int) -> Series:
        return frame.iloc[:, at]

    def index(self, frame: DataFrame) -> dict[str, Series]:
        """The levels of the index that have a name or hold times."""
        levels = (frame.index.get_level_values(level) for level in range(frame.index.nlevels))
        wanted = (level for level in levels if level.name is not None or level.dtype.kind in "mM")
        return {"index" if level.name is None else str(level.name): pd.Series(level) for level in wanted}

    def lengths(self, column: Series) -> Array | None:
        """Of each row's list, if the column holds lists. A missing one is empty."""
        first = next((cell for cell in column if cell is not None), None) if column.dtype.kind == "O" else None
        if not isinstance(first, list | np.ndarray):
            return None
        return np.array([len(cell) if isinstance(cell, list | np.ndarray) else 0 for cell in column])

    def explode(self, column: Series) -> Series:
        """The items of lists that are not empty."""
        return pd.Series(column.explode().array).infer_objects()

    def times(self, column: Series) -> Array | None:
        """A column of numbers, lengths of time or dates in UTC, if it is that and whole."""
        if column.dtype.kind not in "iufmM" or column.hasnans:
            return None
        if column.dtype.kind == "m":
            return pd.TimedeltaIndex(column).to_numpy()
        if column.dtype.kind != "M":
            return np.asarray(column, getattr(column.dtype, "numpy_dtype", None))
        dates = pd.DatetimeIndex(column)
        self.zone = dates.tz
        return (dates.tz_convert(None) if dates.tz else dates).to_numpy()

    def wall_times(self, column: Series) -> Array:
        """A column of dates with a zone, as clocks there showed them."""
        return pd.DatetimeIndex(column).tz_localize(None).to_numpy()

    def factorise(self, column: Series) -> tuple[Array, Series, list[str]]:
        """Each row's index into the distinct values (-1 if missing), those values, and their text."""
        codes, distinct = column.factorize()
        return codes, pd.Series(distinct, dtype=column.dtype), distinct.astype(str).tolist()

    def cast(self, text: Series, like: Series) -> Series | None:
        categorical = isinstance(like.dtype, pd.CategoricalDtype)
        with contextlib.suppress(ValueError, TypeError, OverflowError):
            cast = text.astype(like.dtype.categories.dtype if categorical else like.dtype)
            return cast.astype(like.dtype) if categorical and cast.isin(like.dtype.categories).all() else cast
        return None

    def take(self, values: Series, codes: Array) -> Series:
        missing = codes.min(initial=0) < 0
        if missing and values.dtype.kind in "iub":
            values = values.convert_dtypes()
        return pd.Series(values.array.take(codes, allow_fill=missing), dtype=values.dtype, copy=False)

    def nullable(self, values: Array) -> Series:
        missing = values.dtype.kind == "i" and values.min(initial=0) < 0
        return pd.arrays.IntegerArray(values, values < 0) if missing else values

    def zoned(self, values: Array, offset: int) -> Series:
        zone = self.zone or datetime.timezone(datetime.timedelta(seconds=offset))
        return pd.DatetimeIndex(values, tz="UTC").tz_convert(zone)

    def series(self, values: list[str]) -> Series:
        return pd.Series(values)

    def frame(self, columns: Mapping[str, Series]) -> DataFrame:
        return pd.DataFrame(columns, copy=False)


class PolarsStyle(Style):
    @property
    def pl(self) -> Any:  # noqa: ANN401
        import polars

        return polars

    def column(self, frame: DataFrame, at: int) -> Series:
        column = frame.to_series(at)
        return column.fill_nan(None) if column.dtype.is_float() else column

    def index(self, frame: DataFrame) -> dict[str, Series]:
        return {}

    def lengths(self, column: Series) -> Array | None:
        column = column.arr.to_list() if column.dtype == self.pl.Array else column
        return column.list.len().fill_null(0).cast(self.pl.Int64).to_numpy() if column.dtype == self.pl.List else None

    def explode(self, column: Series) -> Series:
        return self.column(column.explode().to_frame(), 0)

    def times(self, column: Series) -> Array | None:
        temporal = (self.pl.Datetime, self.pl.Date, self.pl.Duration)
        if column.has_nulls() or not (column.dtype.is_numeric() or column.dtype in temporal):
            return None
        self.zone = getattr(column.dtype, "time_zone", None)
        return np.asarray(column.to_numpy())

    def wall_times(self, column: Series) -> Array:
        return np.asarray(column.dt.replace_time_zone(None).to_numpy())

    def factorise(self, column: Series) -> tuple[Array, Series, list[str]]:
        distinct = column.drop_nulls().unique(maintain_order=True)
        indexed = distinct.to_frame("value").with_row_index()
        codes = column.to_frame("value").join(indexed, on="value", how="left", maintain_order="left")["index"]
        return codes.cast(self.pl.Int64).fill_null(-1).to_numpy(), distinct, distinct.cast(self.pl.String).to_list()

    def cast(self, text: Series, like: Series) -> Series | None:
        with contextlib.suppress(self.pl.exceptions.PolarsError):
            return text.cast(like.dtype)
        return None

    def take(self, values: Series, codes: Array) -> Series:
        return values.gather(self.nullable(codes))

    def nullable(self, values: Array) -> Series:
        column = self.pl.Series(values, nan_to_null=True)
        return column.replace(-1, None) if values.dtype.kind == "i" and values.min(initial=0) < 0 else column

    def zoned(self, values: Array, offset: int) -> Series:
        return self.pl.Series(values).dt.replace_time_zone("UTC").dt.convert_time_zone(self.zone or "UTC")

    def series(self, values: list[str]) -> Series:
        return self.pl.Series(values)

    def frame(self, columns: Mapping[str, Series]) -> DataFrame:
        return self.pl.DataFrame(columns)


class Frame:
    """What the library sees of a frame. It finds the columns by `header`, and asks for those that it needs."""

    def __init__(self, frame: DataFrame, name: str, style: Style) -> None:
        self.frame, self.name, self.style = frame, name, style
        index = style.index(frame)
        self.levels = list(index.values())
        times = (frame.shape[1] + at for at, level in enumerate(self.levels) if level.dtype.kind in "mM")
        self.header = [str(column) for column in frame.columns], list(index), next(times, None)
        self.lengths: Array | None = None

    def column(self, at: int) -> Series:
        own = self.frame.shape[1]
        return self.style.column(self.frame, at) if at < own else self.levels[at - own]

    def flatten(self, time: int) -> tuple[int, list[int] | None]:
        """The number of events and, if each row is a sequence with a list of times, the number in each row."""
        self.lengths = self.style.lengths(self.column(time))
        return (len(self.frame), None) if self.lengths is None else (int(self.lengths.sum()), self.lengths.tolist())

    def export(self, at: int, is_time: bool, events: int) -> object:
        """A value for each of the first events, or None if the column's lists do not match the times."""
        column = self.column(at)
        if (lengths := self.style.lengths(column)) is not None:
            if self.lengths is None or not np.array_equal(lengths, self.lengths):
                return None
            column = self.style.explode(self.style.take(column, np.flatnonzero(lengths)))
        elif self.lengths is not None:
            column = self.style.take(column, np.repeat(np.arange(len(column)), self.lengths))
        return self.style.export(column.head(events), at, is_time)


Source: TypeAlias = Path | Frame


def _is(value: object, module: str, name: str) -> bool:
    """`isinstance` for an optional library, without importing it."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _frame(given: object, name: str, tuples: Mapping[int, tuple[str, ...]]) -> DataFrame:
    if isinstance(given, tuple) and len(given) in tuples:
        given = dict(zip(tuples[len(given)], given, strict=True))
    if isinstance(given, Mapping):
        # Columns go by position: pandas would align Series by their index.
        return pd.DataFrame({key: getattr(column, "array", column) for key, column in given.items()}, copy=False)
    if isinstance(given, np.ndarray) and given.dtype.names:
        return pd.DataFrame(given)
    if isinstance(given, pd.DataFrame) or _is(given, "polars", "DataFrame"):
        return given
    forms = " or ".join(f"({', '.join(columns)})" for columns in tuples.values())
    raise TypeError(
        f"{name} must be a path, a pandas or polars DataFrame, a dict of columns, or a tuple {forms}, "
        f"not {type(given).__name__}"
    )


def source_of(given: object, name: str = "events") -> tuple[Source, Style]:
    """The style is complete once the library has read the source."""
    if isinstance(given, str | os.PathLike):
        return given, Style()
    frame = _frame(given, name, {3: ("sequence", "time", "node"), 2: ("time", "node")})
    style = Style() if isinstance(frame, pd.DataFrame) else PolarsStyle()
    return Frame(frame, name, style), style


def graph_of(given: DataFrame) -> Path | bytes | None:
    """A path as it is, and a graph in memory as CSV."""
    if given is None or isinstance(given, str | os.PathLike):
        return given
    columns = ("source", "target", "weight")
    if _is(given, "networkx", "Graph"):
        given = pd.DataFrame(given.to_directed(as_view=True).edges(data="weight", default=1), columns=columns)
    frame = _frame(given, "graph", {3: columns, 2: columns[:2]})
    text: str = frame.to_csv(index=False) if isinstance(frame, pd.DataFrame) else frame.write_csv()
    return text.encode()
