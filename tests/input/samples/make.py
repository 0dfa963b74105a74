"""Writes the pickle and Parquet samples into this folder. Needs numpy and pyarrow."""

import pickle
from datetime import date
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

HERE = Path(__file__).parent


def write_pickle(name, protocol, time_type, node_type):
    sequences = [[(1, 0), (2.5, 300)], [(7, -1)]]
    train = [[{"time_since_start": time_type(t), "type_event": node_type(k)} for t, k in s] for s in sequences]
    data = {"dim_process": 3, "args": None, "dev": [], "train": train}
    (HERE / f"{name}{protocol}.pkl").write_bytes(pickle.dumps(data, protocol))


def write_parquet(name, columns, **options):
    table = pa.table({"case": [7, 9, 7], "node": pa.array(["a", "a", "b"]).dictionary_encode(), **columns})
    pq.write_table(table, HERE / f"{name}.parquet", store_schema=False, write_statistics=False, **options)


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
