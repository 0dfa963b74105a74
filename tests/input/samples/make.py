"""Writes the binary samples into this folder. Needs odfpy, openpyxl, pandas and pyarrow."""

import pickle
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

HERE = Path(__file__).parent


def write_pickle(name, protocol, time_type, node_type):
    sequences = [[(1, 0), (2.5, 300)], [(7, -1)]]
    train = [[{"time_since_start": time_type(t), "type_event": node_type(k)} for t, k in s] for s in sequences]
    data = {"dim_process": 3, "args": None, "dev": [], "train": train}
    (HERE / f"{name}{protocol}.pkl").write_bytes(pickle.dumps(data, protocol))


def write_parquet(name, columns, store_schema=False, **options):
    table = pa.table({"case": [7, 9, 7], "node": pa.array(["a", "a", "b"]).dictionary_encode(), **columns})
    pq.write_table(table, HERE / f"{name}.parquet", store_schema=store_schema, write_statistics=False, **options)


for protocol in (0, 1, 5):
    write_pickle("protocol", protocol, float, int)
write_pickle("numpy", 2, np.float32, np.int32)
write_pickle("numpy", 4, np.float64, np.int64)

text = ["2024-01-31T10:00:00", "2024-01-31T11:00:00", "2024-01-31T10:00:01.5"]
nanos = np.array(text, "datetime64[ns]")
times = {
    "float": [1.0, 7.0, 2.5],
    "decimal": [Decimal("-1.00"), Decimal("7"), Decimal("0.5")],
    "integer": pa.array([2**63 - 1, 0, 2**63 + 2], pa.uint64()),
    "text": text,
    "nanos": nanos,
    "zoned": pa.array(nanos).cast(pa.timestamp("us", "UTC")),
    "day": [date(2024, 1, 31), date(2024, 1, 1), date(2024, 2, 1)],
    "gappy": [1, 2, None],
    "lists": [[1], [2, 3], []],
}
write_parquet("snappy", times, row_group_size=2)
write_parquet("zstd", {"time": times["float"]}, compression="zstd")
write_parquet("int96", {"time": nanos}, compression="gzip", use_deprecated_int96_timestamps=True)

far = np.array(["1500-01-31T10:00:00", "2500-01-31T11:00:00", "1500-01-31T10:00:01.5"], "datetime64[us]")
write_parquet("far-int96", {"time": far}, use_deprecated_int96_timestamps=True)
millis = pa.array([-500, 7000, 1000], pa.duration("ms"))
durations = {
    "nested": [{"a": 1, "b": [2]}] * 3,
    "millis": millis,
    "nanos": millis.cast(pa.duration("ns")),
    "day": [date(2024, 1, 31)] * 3,
    "clock": [time(10), time(11), time(10, 0, 1, 500_000)],
}
write_parquet("durations", durations, store_schema=True)
lists = {
    "time_since_start": [[1, 2.5], [], None, [7]],
    "type_event": [[0, 3], [], None, [1]],
    "events": [[{"at": 1, "what": 0}, {"at": 2.5, "what": 3}], [], None, [{"at": 7, "what": 1}]],
    "gappy": [[1, None], [], None, [7]],
}
pq.write_table(pa.table(lists), HERE / "lists.parquet", store_schema=False, write_statistics=False, row_group_size=3)

log = {
    "case": [7, 9, 7],
    "time": [datetime(2024, 1, 31, 23, 59, 59), datetime(2024, 3, 1, 8), datetime(2024, 2, 1)],
    "node": ['a, "b"', "c", "c"],
    "millis": [1_700_000_000_001, 5, 1_700_000_000_002],
}
for ending in ("xlsx", "ods"):
    with pd.ExcelWriter(HERE / f"book.{ending}") as book:
        pd.DataFrame({"note": ["exported by hand"]}).to_excel(book, sheet_name="notes", index=False)
        pd.DataFrame(log).to_excel(book, sheet_name="log", index=False, startrow=2, startcol=1)


def write_workbook(name, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row, cells in rows.items():
            for column, value in cells.items():
                sheet[f"{column}{row}"] = value
    book.save(HERE / f"{name}.xlsx")


def grid(*rows):
    return {number: dict(zip("ABC", row, strict=False)) for number, row in enumerate(rows, 1)}


write_workbook(
    "two-sheets",
    apart=grid(["date", "time", "node"], [date(2024, 1, 31), time(23, 30), "a"], [date(2024, 2, 1), time(0, 30), "b"]),
    lengths=grid(["time", "node"], [timedelta(hours=1), "a"], [timedelta(hours=25), "b"]),
)
write_workbook("far-corner", log={1: {"A": "time"}, 1_000_000: {"XFD": "node"}})

# pandas merges the cells of an index that repeat.
notes = pd.DataFrame({"case": [7, 7, 9], "time": [1, 2, 3], "node": list("aba"), "note": "Hello,\nthanks, Ann;\nbye,"})
notes.set_index(["case", "time"]).to_excel(HERE / "merged.xlsx")
