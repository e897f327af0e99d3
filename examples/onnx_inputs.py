"""Scores raw rows with an ONNX export, from that file alone. It covers every field option.

    Export("model.onnx").predict([{"user": "u7", "genres": ["Action", "Comedy"], "price": None}])

Text must have its canonical spelling (docs/data.md#ids), such as `7` for `7.0`. A list is given as
a list, or as text with the field's `split` between its items. A dense list is given as its
columns, `emb.1`, `emb.2` and so on.
"""

import bisect
import itertools
import json
import math
from typing import Any

import numpy
import onnxruntime
import xxhash

Row = dict[str, Any]
Field = dict[str, Any]
Entry = tuple[int, float]  # An id, and its value.


def draw(key: int, index: int) -> int:
    """Output number `index` of SplitMix64."""
    x = (key + (index + 1) * 0x9E3779B97F4A7C15) % 2**64
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
    return x ^ x >> 31


def text(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else str(value)


class Export:
    def __init__(self, path: str) -> None:
        self.session = onnxruntime.InferenceSession(path)
        metadata = self.session.get_modelmeta().custom_metadata_map
        self.about = json.loads(metadata["sherd"])
        self.fields = {field["name"]: field for field in self.about["fields"]}
        is_layer = "sherd_fields" in metadata
        self.taken = json.loads(metadata["sherd_fields"]) if is_layer else self.fields

    def number(self, value: Any) -> Any:
        is_missing = text(value) in ["", "?", "None", *self.about["missing"]]
        return numpy.float32("nan" if is_missing else float(value)) + numpy.float32(0)  # -0 is 0.

    def entry(self, field: Field, item: str) -> Entry:
        seed, value = int(field["seed"]), "1"
        if field["valued"] and ":" in item:
            item, value = item.rsplit(":", 1)
        if field["ids"] == "number":
            return int(item), float(value)
        if field["ids"] == "bucket" and not math.isnan(x := self.number(item)):
            if field["buckets"] == "log":
                return draw(seed, int(x.view(numpy.uint32)) >> 20), float(value)
            bounds = [numpy.float32(bound) for bound in field["buckets"]]
            return draw(seed, bisect.bisect(bounds, x)), float(value)
        hashed = b"" if field["ids"] == "bucket" else item.encode()
        return xxhash.xxh3_64_intdigest(hashed, seed), float(value)

    def entries(self, field: Field, row: Row) -> list[Entry]:
        if field["ids"] == "cross":
            found = [(int(field["seed"]), 1.0)]
            for name in field["cross"]:
                pairs = itertools.product(self.entries(self.fields[name], row), found)
                found = [(draw(key, index), x * y) for (index, x), (key, y) in pairs]
        elif isinstance(cell := row[field["name"]], list):
            found = [self.entry(field, item) for item in map(text, cell) if item]
        else:
            items = ["" if text(cell) in self.about["missing"] else text(cell)]
            if "split" in field:
                parts = [part.strip(" ") for part in items[0].split(field["split"])]
                items = [part for part in parts if part]
            found = [self.entry(field, item) for item in items]
        return found[-field["max_length"] :] if "max_length" in field else found

    def inputs(self, rows: list[Row]) -> dict[str, Any]:
        dense = [[self.number(row.get(name)) for name in self.about["dense"]] for row in rows]
        arrays: dict[str, Any] = {"dense": numpy.array(dense, numpy.float32)}
        singles = []
        for name in self.taken:
            lists = [self.entries(self.fields[name], row) for row in rows]
            ids = numpy.zeros((len(rows), max(1, *map(len, lists))), numpy.uint64)
            values = numpy.zeros(ids.shape, numpy.float32)
            for row, found in enumerate(lists):
                for place, pair in enumerate(found):
                    ids[row, place], values[row, place] = pair
            arrays[f"{name}.ids"], arrays[f"{name}.values"] = ids.view(numpy.int64), values
            arrays[f"{name}.count"] = numpy.array([len(found) for found in lists], numpy.float32)
            if not self.fields[name]["list"]:
                singles.append(arrays[f"{name}.ids"])
        arrays["ids"] = numpy.hstack(singles) if singles else None
        return {wanted.name: arrays[wanted.name] for wanted in self.session.get_inputs()}

    def predict(self, rows: list[Row]) -> Any:
        """The scores, or for an export of one layer its vectors."""
        return self.session.run(None, self.inputs(rows))[0]
