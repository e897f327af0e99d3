"""Parquet and Arrow files, with pyarrow as their writer and as the oracle of what they hold."""

import csv
import datetime as dt
import json
import math
import os
import random
import re
import signal
import struct
import uuid
from decimal import Decimal

import pyarrow as pa
import pytest
from checkpoint_reader import Checkpoint
from harness import BUILD, SANITIZED, audit, clicks
from harness.shims import Fault
from harness.watching import WATCH, WatchedFolder, stop
from pyarrow import csv as arrow_csv
from pyarrow import ipc, parquet

pytestmark = pytest.mark.skipif(
    not (BUILD / "libsherd_arrow.so").exists(), reason="it needs scripts/deps arrow"
)

LR = {"model.type": "lr", "train.mode": "sync", "train.threads": 1, "checkpoint.dir": "out"}


def lr_job(cluster, train, settings=None, **options):
    return cluster.job(settings, base=LR | {"data.train": train}, **options)


def write(path, columns, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    parquet.write_table(pa.table(columns), path, **options)
    return path


def write_ipc(path, table, opener=ipc.new_file, rows=None, **options):
    with opener(path, table.schema, options=ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, max_chunksize=rows)
    return path


def write_csv(path, rows):
    with open(path, "w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def write_json(path, rows):
    path.write_text("".join(json.dumps(row, default=str) + "\n" for row in rows))
    return path


def scores(job, path, *flags):
    return job.run("predict", "--input", path, *flags).stdout


def refusal(job, *command):
    return job.run(*(command or ["check"]), status=2).stderr


def clicks_table(rows, seed=1):
    return arrow_csv.read_csv(pa.BufferReader(clicks.text(rows, seed=seed).encode()))


BEFORE_1970 = dt.datetime(1960, 2, 3, 4, 5, 6, 250)
SCALARS = {
    "i8": (pa.int8(), [-128, 0, 127]),
    "u16": (pa.uint16(), [1, 65535]),
    "i64": (pa.int64(), [-(2**63), 7, 2**53 + 1, 16777217]),
    "u64": (pa.uint64(), [2**64 - 1, 3]),
    "f32": (pa.float32(), [7.0, -0.0, 0.25, 2.0**30, math.nan]),
    "f64": (pa.float64(), [7.0, 0.1, 1e-4, 1.5e-7, 1e17, 1e30, -123456.789]),
    "money": (pa.decimal128(20, 2), [Decimal("7.00"), Decimal("-0.05"), Decimal("12.34")]),
    "flag": (pa.bool_(), [True, False]),
    "word": (pa.string(), ["a", 'say "b", c', "café", "007", "7.0", "NA", "x" * 70_000]),
    "large": (pa.large_string(), ["p", "q"]),
    "coded": (pa.dictionary(pa.int8(), pa.string()), ["red", "TRUE", "green"]),
    "day": (pa.date32(), [dt.date(2024, 1, 5), dt.date(1969, 12, 31)]),
    "at": (pa.timestamp("us", "UTC"), [dt.datetime(2024, 1, 5), BEFORE_1970]),
    "clock": (pa.time32("s"), [dt.time(9, 30), dt.time(0, 0, 1)]),
    "key": (pa.uuid(), [uuid.UUID(int=5), uuid.UUID(int=2**127 + 10)]),
    "nothing": (pa.null(), []),
}  # fmt: skip
LISTS = {
    "ids": (pa.list_(pa.int64()), [[1, 2, 3], [], [2, None], [4]]),
    "tags": (pa.large_list(pa.string()), [["a]", 'b",'], ["null", "é\\"], []]),
    "vector": (pa.list_(pa.float32(), 3), [[0.5, 1.5, -2], [0.25, 0, 3]]),
}
NUMBERS = ["i8", "u16", "i64", "u64", "f32", "f64"]


def mixed_table(kinds, rows=400):
    draw = random.Random(1)
    columns = {"label": pa.array([draw.random() < 0.5 for _ in range(rows)])}
    for name, (kind, values) in kinds.items():
        choices = values if name == "vector" else [*values, None]
        columns[name] = pa.array([draw.choice(choices) for _ in range(rows)], kind)
    users = [draw.choice([{"age": 31, "city": "Oslo"}, {"age": 8}, None]) for _ in range(rows)]
    return pa.table(columns | {"user": users})


@pytest.mark.parametrize("has_lists", [False, True])
def test_every_type_scores_alike_in_every_format(cluster, has_lists):
    table = mixed_table(SCALARS | (LISTS if has_lists else {}))
    flat = table.flatten()
    fields = [*SCALARS, "user.city", *(["ids", "tags"] if has_lists else [])]
    dense = [*NUMBERS, "user.age", *(["vector", "money"] if has_lists else [])]
    settings = {"data.sparse": fields, "data.dense": dense, "data.dense_transform": "log1p"}
    text = write_csv(cluster.dir / "rows.csv", flat.to_pylist())
    job = lr_job(cluster, text, settings)
    job.train()
    expected = scores(job, text)
    assert len(set(expected.split())) > 350

    place = table.schema.get_field_index("word")
    viewed = table.set_column(place, "word", table["word"].cast(pa.string_view()))
    files = [
        write(cluster.dir / "groups.parquet", table, row_group_size=90),
        write(cluster.dir / "no-extension", table, use_dictionary=False, compression="zstd"),
        write_ipc(cluster.dir / "batches.arrow", viewed, rows=70, compression="lz4"),
        write_ipc(cluster.dir / "stream.arrow", table, ipc.new_stream, rows=70),
        write_json(cluster.dir / "rows.jsonl", table.to_pylist()),
    ]
    for path in files:
        assert scores(job, path) == expected, path.name
    again = job.but({"data.train": files[0], "checkpoint.dir": "again"})
    again.train()
    assert Checkpoint(again.checkpoints).fingerprint() == Checkpoint(job.checkpoints).fingerprint()


def test_dictionaries_give_the_ids_of_text_across_batches_and_row_groups(cluster):
    draw = random.Random(2)
    words = [f"w{draw.randrange(50) + row // 20_000 * 10}" for row in range(60_000)]
    table = pa.table({"label": [int(word[1:]) % 2 for word in words], "word": words})
    job = lr_job(cluster, write_csv(cluster.dir / "rows.csv", table.to_pylist()))
    job.train()
    path = write(cluster.dir / "rows.parquet", table, row_group_size=35_000)
    assert scores(job, path) == scores(job, job.settings["data.train"])


def test_roles_are_inferred_and_an_unusable_column_matters_only_if_used(cluster):
    table = mixed_table(LISTS).append_column("grid", pa.array([[[1]]] * 400))
    table = table.append_column(
        "extra", pa.array([[("k", 1)]] * 400, pa.map_(pa.string(), pa.int8()))
    )
    table = table.append_column("seen", pa.array([[{"id": 4, "at": 0.5}]] * 400))
    job = lr_job(
        cluster, write(cluster.dir / "rows.parquet", table), {"data.exclude": ["grid", "seen.at"]}
    )
    log = job.run("check").stderr
    assert "data.dense: [user.age, vector.1, vector.2, vector.3]" in log
    assert "data.sparse: [ids, seen.id, tags, user.age, user.city]" in log
    assert "data.lists: [ids, seen.id, tags]" in log and "extra" not in log
    for name, cause in [("grid", "a list of lists"), ("extra", "a map"), ("user", "a struct")]:
        message = refusal(job.but({"data.sparse": [name], "data.exclude": None}))
        assert f"rows.parquet: column '{name}' is {cause}" in message
    message = refusal(job.but({"data.sparse": ["ids", "user.cty"]}))
    assert "has no column 'user.cty' (data.sparse); the nearest is 'user.city'" in message


def test_parts_may_add_a_column_or_widen_a_type_but_not_clash(cluster):
    write(cluster.dir / "parts/a.parquet", {"label": [0, 1], "n": pa.array([1, 2], pa.int8())})
    write(cluster.dir / "parts/b.parquet", {"s": ["x", "y"], "n": [1.0, 2.5], "label": [0.0, 1.0]})
    write(cluster.dir / "parts/c.parquet", {"label": [1], "n": [None], "s": [None]})
    job = lr_job(cluster, "parts", {"data.sparse": ["n", "s"]})
    assert "column 's' is not in 1 of 3 files" in job.train()[0].stderr
    (cluster.dir / "same.csv").write_text("n,s\n1,\n2,\n1,x\n2.5,y\n,\n")
    assert scores(job, "parts") == scores(job, "same.csv")
    assert "has no column 's'" in refusal(job, "predict", "--input", "parts/a.parquet")
    write(cluster.dir / "parts/d.parquet", {"label": [1], "n": ["one"], "s": ["x"]})
    assert re.search(
        r"d.parquet: column 'n' holds text, but in \S*a.parquet it holds integers", refusal(job)
    )
    write(cluster.dir / "parts/d.parquet", {"label": [1], "n": [[1]], "s": ["x"]})
    assert "d.parquet: column 'n' holds lists" in refusal(job)


def test_damage_is_named_and_unused_columns_are_not_read(cluster):
    table = pa.table({"label": [0, 1] * 500, "a": range(1000), "b": range(1000, 2000)})
    path = write(cluster.dir / "rows.parquet", table, row_group_size=500, write_page_checksum=True)
    whole = path.read_bytes()
    at = parquet.read_metadata(path).row_group(1).column(2).data_page_offset + 200
    job = lr_job(cluster, path, {"data.sparse": ["a", "b"], "data.on_error": "skip"})
    path.write_bytes(whole[:at] + b"oops" + whole[at + 4 :])
    assert "rows.parquet: the Parquet data is damaged" in (message := refusal(job))
    assert "row group 2, column 'b'" in message
    assert job.but({"data.sparse": ["a"]}).train()[0].done["rows"] == 1000
    arrow = write_ipc(cluster.dir / "rows.arrow", table)
    for cut, data in [(path, whole[:-9]), (path, b""), (arrow, arrow.read_bytes()[:5000])]:
        cut.write_bytes(data)
        message = refusal(job.but({"data.train": cut}))
        assert cut.name in message and "damaged or cut short" in message


@pytest.mark.parametrize("writer", [write, write_ipc])
def test_random_damage_ends_with_a_result_or_a_message(cluster, writer):
    path = writer(
        cluster.dir / "rows", mixed_table({n: SCALARS[n] for n in ("i64", "coded")} | LISTS, 30)
    )
    job, whole, draw = lr_job(cluster, path), path.read_bytes(), random.Random(3)
    statuses = set()
    for _ in range(int(os.environ.get("SHERD_DAMAGE_RUNS", 15))):
        data = bytearray(whole)
        for _ in range(3):
            data[draw.randrange(8, len(data))] = draw.randrange(256)
        path.write_bytes(data)
        statuses.add(job.run("check", status=None).status)
    assert statuses == {0, 2}


@pytest.mark.parametrize(
    "column, role, cause",
    [
        (["a", "x" * (5 << 20)], "sparse", "column 'c' makes a row longer than the limit"),
        ([[1], [1] * 70_000], "sparse", "row 2: column 'c': the row has more than the limit"),
        ([1.0, math.inf], "dense", "row 2: column 'c': the value is not a finite number"),
        ([1.0, 1e300], "dense", "row 2: column 'c': the value is not a finite number"),
        (["1", "one"], "dense", "row 2: column 'c': 'one' is not a finite number"),
    ],
)
def test_limits_hold_for_columns(cluster, column, role, cause):
    path = write(cluster.dir / "rows.parquet", {"label": [0, 1], "c": column})
    assert cause in lr_job(cluster, path, {f"data.{role}": ["c"]}).train(status=2)[0].stderr


@pytest.mark.skipif(SANITIZED, reason="a sanitizer keeps freed memory")
def test_a_huge_row_group_is_read_in_little_memory(cluster):
    piece = pa.table({"label": [0, 1] * 500, "word": ["x" * 4000, "y" * 4000] * 500})
    path = write(
        cluster.dir / "rows.parquet", pa.concat_tables([piece] * 100), use_dictionary=False
    )
    assert parquet.read_metadata(path).row_group(0).total_byte_size > 400e6
    job = lr_job(cluster, path, {"data.sparse": ["word"], "train.epochs": 1000})
    trainer = job.start()
    trainer.wait_for_log("epoch 1/")
    assert trainer.memory("VmHWM") < 150e6


@pytest.mark.parametrize("group_rows", [100, 700])
def test_trainers_share_row_groups_or_else_rows(cluster, group_rows):
    text = cluster.dir / "rows.csv"
    text.write_text(clicks.text(800))
    path = write(cluster.dir / "rows.parquet", clicks_table(800), row_group_size=group_rows)
    settings = {"data.train": path, "data.shuffle_rows": 64, "train.virtual_workers": 2}
    job = cluster.job(audit.SETTINGS | settings, cluster.servers(1), trainers=2)
    assert [rank.done["rows"] for rank in job.train()] == [400, 400]
    audit.assert_each_row_applied(job.but({"data.train": text.name}))
    # Row 101 opens the second row group.
    write(path, {"label": [0] * 100 + [7] + [1] * 699, "a": range(800)}, row_group_size=group_rows)
    settings = {"data.on_error": "skip", "train.mode": "async", "checkpoint.dir": None}
    settings |= {"data.shuffle_rows": 64, "train.batch_size": 16}
    ranks = lr_job(cluster, path, settings, servers=cluster.servers(1), trainers=2).train()
    assert sorted("row 101" in rank.stderr for rank in ranks) == [False, True]


def test_the_same_rows_are_held_out_as_from_text(cluster):
    (cluster.dir / "rows.csv").write_text(clicks.text(3000))
    write(cluster.dir / "rows.parquet", clicks_table(3000), row_group_size=250)
    settings = LR | {"data.eval_fraction": 0.2, "data.sparse": ["user", "item"]}
    settings |= {"checkpoint.dir": None}
    text, typed = (
        cluster.job({"data.train": f"rows.{e}"}, base=settings) for e in ("csv", "parquet")
    )
    alone = text.train()[0].done
    assert typed.train()[0].done["eval"] == alone["eval"]
    ranks = typed.but({}, cluster.servers(1), 2).train()
    assert sum(rank.done["rows"] for rank in ranks) == alone["rows"]
    assert ranks[0].done["eval"]["rows"] == alone["eval"]["rows"]


@pytest.mark.parametrize("writer", [write, write_ipc])
def test_an_edit_of_a_used_column_is_noticed_and_a_new_time_is_not(cluster, writer):
    values = pa.array(range(10**12, 10**12 + 100_000))
    table = pa.table({"label": pa.array([0, 1] * 50_000, pa.int8()), "a": values})
    options = {"compression": "none", "use_dictionary": False, "row_group_size": 5000}
    path = writer(cluster.dir / "rows", table, **options if writer is write else {"rows": 5000})
    job = lr_job(cluster, path, {"data.dense": ["a"], "data.dense_transform": "log1p"})
    job.train()
    os.utime(path, ns=(10**18, 10**18))
    assert "already finished" in job.train()[0].stderr
    # It lies between the places that a listing samples.
    path.write_bytes(path.read_bytes().replace(struct.pack("<q", 10**12 + 8000), bytes(8)))
    log = job.train(status=None)[0].stderr
    assert "already finished" not in log and "edit 1" in log


def test_a_killed_run_goes_on_to_the_same_bits(cluster):
    path = write(cluster.dir / "rows.parquet", clicks_table(4000), row_group_size=300)
    settings = {"data.train": path, "train.mode": "sync", "train.batch_size": 100}
    calm = cluster.job(settings | {"checkpoint.every": 10})
    calm.train()
    job = calm.but({"checkpoint.dir": "killed"})
    job.start(env=Fault(cluster, signal.SIGKILL, "write", path="/step-30/").env).wait(
        -signal.SIGKILL
    )
    job.train()
    assert Checkpoint(job.checkpoints).fingerprint() == Checkpoint(calm.checkpoints).fingerprint()


def test_a_watched_folder_takes_parquet_and_json_lines(cluster):
    watched = WatchedFolder(cluster)
    trainer = (job := cluster.job(WATCH)).start()
    for seed, name in enumerate(["a.parquet", "day=2/b.jsonl"], 1):
        (watched.copies / name[-1]).write_text(clicks.text(45, seed=seed))
        table, draft = clicks_table(45, seed), cluster.dir / "draft"
        write(draft, table, row_group_size=20) if seed == 1 else write_json(
            draft, table.to_pylist()
        )
        (watched.path / name).parent.mkdir(exist_ok=True)
        draft.rename(watched.path / name)
    watched.await_rest(trainer, 2)
    stop(trainer)
    watched.audit(job)


def test_predict_writes_parquet_with_the_types_of_kept_columns(cluster):
    table = mixed_table(SCALARS)
    path = write(cluster.dir / "dt=7/rows.parquet", table)
    job = lr_job(cluster, path, {"data.sparse": ["i8", "word"]})
    job.train()
    kept = ["u64", "i8", "f64", "money", "flag", "large", "day", "at"]
    scores(job, path, "--output", "out.parquet", *(f"--keep={name}" for name in [*kept, "dt"]))
    out = parquet.read_table(cluster.dir / "out.parquet")
    assert out.select(kept).to_pylist() == table.select(kept).to_pylist()
    assert out["at"].type == table["at"].type and set(out["dt"].to_pylist()) == {"7"}
    printed = pa.array([float(score) for score in scores(job, path).split()], pa.float32())
    assert out["score"].combine_chunks() == printed


def test_without_the_library_the_message_has_the_command(cluster):
    job = lr_job(cluster, write(cluster.dir / "rows.parquet", {"label": [1], "a": [1]}))
    message = job.run("check", status=2, env={"SHERD_ARROW_LIBRARY": "./absent.so"}).stderr
    assert "rows.parquet needs" in message and "scripts/deps arrow && make" in message


def leaves(name, kind, lists=0):
    """Yields each usable column's name, with a function from a row's top value to its own."""
    if pa.types.is_struct(kind):
        for field in kind:
            for inner, pick in leaves(f"{name}.{field.name}", field.type, lists):
                yield inner, lambda v, f=field, p=pick: p(v[f.name]) if v.is_valid else None
    elif pa.types.is_list(kind) and lists == 0:
        for inner, pick in leaves(name, kind.value_type, 1):
            yield inner, lambda v, p=pick: [p(item) for item in v] if v.is_valid else None
    elif not pa.types.is_nested(kind):
        yield name, lambda v: v if v.is_valid else None


def assert_reads_as(text, scalar):
    if isinstance(scalar, list):
        items = json.loads(text, parse_int=str, parse_float=str, strict=False)
        for item, wanted in zip(items, scalar, strict=True):
            spelled = json.dumps(item) if isinstance(item, bool) else item or ""
            assert_reads_as(spelled.encode(), wanted)
    elif scalar is None:
        assert text == b""
    elif pa.types.is_timestamp(scalar.type):
        year, rest = re.fullmatch(r"(-?\d+)(-.*)", text.decode()).groups()
        cycles, year = divmod(int(year) - 2000, 400)  # The calendar repeats, and Python's is short.
        since = dt.datetime.fromisoformat(f"{2000 + year}{rest}") - dt.datetime(1970, 1, 1)
        micros = since // dt.timedelta(microseconds=1) + cycles * 146097 * 86400 * 10**6
        assert micros == scalar.cast(pa.timestamp("us", scalar.type.tz)).value
    elif isinstance(value := scalar.as_py(), bool):
        assert text == json.dumps(value).encode()
    elif pa.types.is_floating(scalar.type):
        read = pa.scalar(float(text or "nan")).cast(scalar.type).as_py()
        assert read == value or (text == b"" and math.isnan(value))
    elif isinstance(value, int | Decimal):
        assert Decimal(text.decode()) == value
    else:
        assert text == (value if isinstance(value, bytes) else str(value).encode())


@pytest.mark.slow
def test_real_files_have_the_values_that_pyarrow_finds(cluster):
    paths = sorted(clicks.shared("data/parquet").glob("*/*.parquet"))
    write(cluster.dir / "k=1/train.parquet", {"label": [0, 1]})
    job = lr_job(cluster, "k=1/train.parquet", {"data.sparse": ["k"]})
    job.train()
    plain = {b"t": b"\t", b"n": b"\n", b"r": b"\r", b"\\": b"\\"}
    cells = 0
    for path in paths:
        table = parquet.ParquetFile(path, coerce_int96_timestamp_unit="us").read()
        columns = [(f.name, *leaf) for f in table.schema for leaf in leaves(f.name, f.type)]
        (link := cluster.dir / "k=1" / path.name).symlink_to(path)
        scores(job, link, "--output", "out.tsv", *(f"--keep={name}" for _, name, _ in columns))
        rows = [
            line.split(b"\t") for line in (cluster.dir / "out.tsv").read_bytes().split(b"\n")[:-1]
        ]
        assert len(rows) == table.num_rows, path.name
        for place, (top, name, pick) in enumerate(columns):
            print(path.name, name)
            for row, value in zip(rows, table[top], strict=True):
                text = row[place]
                if b"\\" in text:
                    text = re.sub(rb"\\(.)", lambda escape: plain[escape[1]], text)
                assert_reads_as(text, pick(value))
                cells += 1
    assert cells > 500_000


@pytest.mark.slow
def test_kuairand_scores_alike_from_parquet_csv_and_json_lines(cluster):
    folder = clicks.shared("data/kuairand")
    settings = {"data.label": "is_click", "data.exclude": ["is_like", "long_view", "long_history"]}
    job = lr_job(cluster, folder / "train.parquet", settings)
    job.train()
    table = parquet.read_table(folder / "eval.parquet").slice(0, 10_000)
    expected = scores(job, write(cluster.dir / "eval.parquet", table))
    assert len(set(expected.split())) > 9000
    assert scores(job, write_csv(cluster.dir / "eval.csv", table.to_pylist())) == expected
    assert scores(job, write_json(cluster.dir / "eval.jsonl", table.to_pylist())) == expected


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"use_dictionary": False, "data_page_version": "2.0"},
        {"dictionary_pagesize_limit": 2000, "data_page_size": 500, "write_batch_size": 100},
        {"row_group_size": 4500, "write_statistics": False},
    ],
)
def test_flat_columns_stay_in_line_with_lists_across_pages_and_batches(cluster, options):
    draw = random.Random(1)

    def maybe(value):
        return value if draw.random() < 0.7 else None

    rows = [
        {
            "label": draw.randrange(2),
            "user": maybe("u" * draw.randrange(20) + str(draw.randrange(300))),
            "late": maybe("x") if i > 5000 else None,
            "item": maybe(draw.randrange(50)),
            "price": maybe(draw.randrange(99) / 4),
            "new": maybe(draw.random() < 0.5),
            "tags": [draw.randrange(9) for _ in range(draw.randrange(3))],
        }
        for i in range(9000)
    ]
    path = cluster.dir / "rows.parquet"
    parquet.write_table(pa.Table.from_pylist(rows), path, **options)
    fields = {"pair": {"cross": ["user", "item"]}, "price": {"buckets": "log"}}
    settings = {"data.dense": ["price", "new"], "data.sparse": ["user", "tags", "late", "item"]}
    job = lr_job(cluster, "rows.parquet", settings | {"data.fields": fields})
    job.train()
    expected = scores(job, write_csv(cluster.dir / "rows.csv", rows))
    assert len(set(expected.split())) > 8000
    assert scores(job, path) == expected
