"""to_parquet.py TSV PARQUET: writes clickgen's rows again, as pyarrow does by default."""

import sys

import pyarrow as pa
from pyarrow import csv, parquet

types = {name: pa.int64() for name in ["label", *(f"I{i}" for i in range(1, 14))]}
types |= {f"C{i}": pa.string() for i in range(1, 27)}
table = csv.read_csv(
    sys.argv[1],
    csv.ReadOptions(column_names=list(types)),
    csv.ParseOptions(delimiter="\t"),
    csv.ConvertOptions(column_types=types, strings_can_be_null=True),
)
parquet.write_table(table, sys.argv[2])
