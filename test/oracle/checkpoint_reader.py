"""Reads a checkpoint with no code of sherd's, and checks every size and checksum on the way."""

import struct

import msgpack
import numpy
import xxhash

DENSE_BLOCK_FLOATS = 128
PARTITIONS = 1024
MASK = 2**64 - 1
FLOOR = numpy.dtype([("age", "<u8"), ("id", "<u8")])

xxh3 = xxhash.xxh3_64_intdigest


def id_of(field, cell):
    return xxh3(cell.encode(), seed=xxh3(field.encode()))


def mix(value):
    """SplitMix64's finalizer, on an integer or an array of uint64."""
    value = ((value ^ (value >> 30)) * 0xBF58476D1CE4E5B9) & MASK
    value = ((value ^ (value >> 27)) * 0x94D049BB133111EB) & MASK
    return value ^ (value >> 31)


def shard_of(row_id, shards):
    return (mix(row_id) >> 54) * shards // PARTITIONS


def steps(directory):
    """Of the committed checkpoints, oldest first."""
    manifests = directory.glob("step-*/manifest")
    return sorted(int(path.parent.name.removeprefix("step-")) for path in manifests)


def stray_files(directory):
    """Whatever is neither a lock nor a part of a committed checkpoint."""
    named = set(directory.glob(".lock-*"))
    if (previous := directory / "previous").exists():
        named |= {previous, *previous.rglob("*")} - set(stray_files(previous))
    for step in steps(directory):
        checkpoint = Checkpoint(directory, step)
        named |= {checkpoint.folder, checkpoint.folder / "manifest"}
        named |= {path for rows in checkpoint.files for path in (rows, rows.parent)}
    return sorted(set(directory.rglob("*")) - named)


def is_deleted(rows, floors, step):
    """Which rows of earlier files the increment of `step` deletes."""
    floor = numpy.broadcast_to(floors, PARTITIONS)[mix(rows["id"]) >> 54]
    age = 1 + (step - rows["step"].astype(numpy.int64)) % 2**32
    is_colder = (age > floor["age"]) | ((age == floor["age"]) & (rows["id"] <= floor["id"]))
    return (floor["age"] != 0) & is_colder


class Table:
    """`ids`, `steps`, `weights` and `state` have an entry for each row, in the order of the ids."""

    def __init__(self, spec):
        self.spec, self.dim = spec, spec["dim"]
        state_floats = [0, self.dim, 2 * self.dim + 1, 2 * self.dim, 1][
            spec.get("optimizer.type", 0)
        ]
        floats = self.dim + state_floats
        self.row_type = numpy.dtype([("id", "<u8"), ("step", "<u4"), ("values", "<f4", (floats,))])

    def fill(self, rows):
        rows = rows[numpy.argsort(rows["id"])]
        self.ids, self.steps = rows["id"], rows["step"]
        self.weights, self.state = rows["values"][:, : self.dim], rows["values"][:, self.dim :]
        assert len(numpy.unique(self.ids)) == len(self.ids), "an id has two rows"
        assert numpy.isfinite(rows["values"]).all()

    def find(self, ids):
        """The positions of these ids, all of which must have rows."""
        ids = numpy.array(ids, numpy.uint64)
        assert numpy.isin(ids, self.ids).all(), "an id has no row"
        return numpy.searchsorted(self.ids, ids)

    @property
    def adam_steps(self):
        return self.state[:, 2 * self.dim]


class Checkpoint:
    def __init__(self, directory, step=None):
        """The newest in `directory`, unless `step` is given."""
        self.step = steps(directory)[-1] if step is None else step
        self.folder = directory / f"step-{self.step}"
        data = (self.folder / "manifest").read_bytes()
        assert struct.unpack_from("<8sQQ", data) in [
            (b"SHERDCKP", xxh3(data[16:]), v) for v in (1, 2)
        ]
        self.manifest = msgpack.unpackb(data[24:])
        assert self.manifest.get("step", 0) == self.step
        self.marks = numpy.frombuffer(self.manifest["marks"], "<u8").tolist()

        specs = msgpack.Unpacker()
        specs.feed(self.manifest["tables"])
        self.tables = {spec["name"]: Table(spec) for spec in specs}
        self.files = []
        self.bases = list(struct.iter_unpack("<7Q", self.manifest.get("bases", b"")))
        self.deleted = 0  # Rows of bases that later files deleted and did not bring back.
        entries = list(struct.iter_unpack("<QQQ", self.manifest["files"]))
        assert len(entries) == self.manifest["shards"] * len(self.tables)
        for index, table in enumerate(self.tables.values()):
            shares = range(index, len(entries), len(self.tables))
            table.fill(numpy.concatenate([self._read_share(table, i, entries[i]) for i in shares]))

    def _read_share(self, table, share, entry):
        shard = share // len(self.tables)
        chain = [base[1:] for base in self.bases if base[0] == share]
        chain.append((self.step, self.manifest["save_id"], *entry, None))
        rows = promised = None
        for step, save_id, *entry, rows_after in chain:
            floors, written = self._read_file(table, shard, save_id, tuple(entry), rows is not None)
            if rows is None:
                rows = written
            else:
                rows = rows[~numpy.isin(rows["id"], written["id"])]
                gone = is_deleted(rows, floors, step)
                self.deleted += int(gone.sum())
                rows = numpy.concatenate([rows[~gone], written])
                assert len(rows) == promised
            promised = rows_after
        return rows

    def _read_file(self, table, shard, save_id, entry, is_increment):
        path = self.folder / f"{table.spec['name']}_{shard}" / f"rows-{save_id:016x}"
        self.files.append(path)
        data = path.read_bytes()
        magic = b"SHERDINC" if is_increment else b"SHERDROW"
        header = struct.pack("<8s4Q", magic, 1, save_id, shard, table.row_type.itemsize)
        assert data.startswith(header)
        checksum, at, blocks = xxh3(header), len(header), []
        while at < len(data):
            size, declared = struct.unpack_from("<QQ", data, at)
            blocks.append(data[at + 16 : at + 16 + size])
            checksum = xxh3(blocks[-1], seed=checksum)
            assert checksum == declared
            at += 16 + size
        floors = numpy.frombuffer(blocks.pop(0), FLOOR) if is_increment else None
        rows = numpy.frombuffer(b"".join(blocks), table.row_type)
        assert (len(rows), len(data), checksum) == entry
        assert all(self.share_of(row_id) == shard for row_id in rows["id"][:100].tolist())
        return floors, rows

    def share_of(self, row_id):
        if "partitions" not in self.manifest:
            return shard_of(row_id, self.manifest["shards"])
        return numpy.frombuffer(self.manifest["partitions"], "<u2")[mix(row_id) >> 54]

    def dense(self, name, *shape):
        floats, table = int(numpy.prod(shape)), self.tables["dense"]
        first = xxh3(name.encode())
        blocks = [(first + index) & MASK for index in range(-(-floats // DENSE_BLOCK_FLOATS))]
        return table.weights[table.find(blocks)].ravel()[:floats].reshape(shape)

    def fingerprint(self):
        """Equal for two checkpoints exactly if their ids, weights and optimizer state are."""
        return {
            name: [xxh3(part.tobytes()) for part in (table.ids, table.weights, table.state)]
            for name, table in self.tables.items()
        }
