"""JSON Lines, folders of any depth, and the columns that `key=value` folders give."""

import gzip
import json

import pytest

LR = {"model.type": "lr", "train.mode": "sync", "train.threads": 1, "checkpoint.dir": "out"}


def lay_out(cluster, files):
    for name, text in files.items():
        (cluster.dir / name).parent.mkdir(parents=True, exist_ok=True)
        (cluster.dir / name).write_bytes(text if isinstance(text, bytes) else text.encode())


def kept(job, path, *columns):
    flags = [f"--keep={column}" for column in columns]
    lines = job.run("predict", "--input", path, *flags).stdout.splitlines()
    return [line.split("\t")[:-1] for line in lines]


def scores(job, path):
    return job.run("predict", "--input", path).stdout


def test_json_lines_score_as_csv_does(cluster):
    rows = [
        {"label": 1, "id": 2**64 - 1, "User": {"name": 'é "😀"'}, "tags": ["a", "é"], "x": 0.5},
        {"x": float("nan"), "tags": [], "id": 7.0, "label": 0, "grid": [[1], {"id": 3}]},
        {"label": True, "id": "7", "User": None, "x": -2e-3},
    ]
    lines = "".join(json.dumps(row) + "\r\n" for row in rows).encode()
    same = f'id,user.name,tags,x\n{2**64 - 1},"é ""😀""","[a, é]",0.5\n7,,[],\n7,,,-0.002\n'
    lay_out(cluster, {"rows.jsonl": lines, "part-0": gzip.compress(b"\xef\xbb\xbf" + lines)})
    lay_out(cluster, {"same.csv": same, "one.json": json.dumps(rows[2])})
    job = cluster.job(base=LR | {"data.train": "rows.jsonl"})
    log = job.train()[0].stderr
    assert "data.sparse: [id, tags, user.name]" in log and "data.dense: [x]" in log
    expected = scores(job, "same.csv")
    assert len(set(expected.split())) == 3
    assert scores(job, "rows.jsonl") == scores(job, "part-0") == expected
    assert scores(job, "one.json").split() == expected.split()[2:]


@pytest.mark.parametrize(
    "text, cause",
    [
        ('{"label": 1, "a": 1}\n{"label": 0, "a": \n', "rows.json:2: the line ends where"),
        ('{"label": 1, "a": 1}\n{"label": 0, "a": 1} x\n', "rows.json:2: at byte 22"),
        ('{"label": 1, "a": 1}\n{"label": 0, "a": {"b": 1}}\n', "2: column 'a' is an object"),
        ('{"label": 1, "a": "\\q"}\n', "rows.json:1: column 'a': a string is not valid JSON"),
        ('[{"label": 1, "a": 1}]\n', "rows.json:1: this is a JSON array"),
        ('{\n  "label": 1,\n  "a": 1\n}\n', "write each object whole on one line"),
        ("{'label': 1, 'a': 1}\n", "needs a key in double quotes"),
        ('{"label": 1, "aa": 1}\n', "has no column 'a' (data.sparse); the nearest is 'aa'"),
        ('{"label": 1, "a": 1, "b": ' + "[" * 9999 + "\n", "nested over 64 deep"),
    ],
    ids=range(9),
)
def test_wrong_json_is_named(cluster, text, cause):
    lay_out(cluster, {"rows.json": text})
    job = cluster.job(base=LR | {"data.train": "rows.json", "data.sparse": ["a"]})
    assert cause in job.run("check", status=2).stderr


def test_folders_are_read_to_any_depth_and_give_columns(cluster):
    lay_out(
        cluster,
        {
            "logs/dt=2024-01-01/hour=3/a.csv": 'label,user\n1,"a",\n0,b,\n',
            "logs/dt=2024-01-02/hour=__HIVE_DEFAULT_PARTITION__/a.jsonl": '{"label":1,"user":"c"}',
            "logs/dt=a%2Fb%3D/hour=5/a.tsv": "label\thour\tuser\n0\t9\td\n",
            "logs/dt=empty/_SUCCESS": "",
            "logs/_temporary/a.csv": "not rows",
            "same.csv": "user,dt,hour\na,2024-01-01,3\nb,2024-01-01,3\nc,2024-01-02,\nd,a/b=,9\n",
        },
    )
    (cluster.dir / "logs/latest").symlink_to("dt=2024-01-02")
    (cluster.dir / "logs/up").symlink_to("..")
    settings = {"data.train": "logs", "data.sparse": ["user", "dt"], "data.dense": ["hour"]}
    job = cluster.job(base=LR | settings)
    assert job.train()[0].done["rows"] == 4
    assert scores(job, "logs") == scores(job, "same.csv")
    assert kept(job, "logs/dt=*", "dt", "user")[2:] == [["2024-01-02", "c"], ["a/b=", "d"]]
    event = job.run("predict", "--input=logs", "--keep=hour", "--keep=user", "--json").events()[0]
    assert event["keep"] == ["3", "a"]

    inferred = cluster.job(base=LR | {"data.train": "logs", "checkpoint.dir": None})
    assert "inferred data.sparse: [user]" in inferred.run("check").stderr
    (cluster.dir / "logs/dt=2024-01-01").rename(cluster.dir / "logs/dt=2024-01-00")
    assert "already finished" not in job.train(status=None)[0].stderr
    (cluster.dir / "logs/_delta_log").mkdir()
    assert "is a Delta Lake table" in job.run("check", status=2).stderr


def test_a_folder_gives_a_slot_to_a_line_format(cluster):
    lay_out(cluster, {"logs/site=a/x.vw": "1 |u p\n", "logs/site=b/x.vw": "0 |u p\n"})
    lay_out(cluster, {"same.vw": "|u p |site a\n|u p |site b\n"})
    job = cluster.job(base=LR | {"data.train": "logs", "data.sparse": ["u", "site"]})
    job.train()
    expected = scores(job, "same.vw")
    assert len(set(expected.split())) == 2 and scores(job, "logs") == expected
    assert kept(job, "logs", "site") == [["a"], ["b"]]
