"""Text as other tools write it gives the scores of the plain file, or a message with the cause."""

import json
import random
import shutil
import struct
import subprocess

import pytest
from checkpoint_reader import Checkpoint
from harness import REPOSITORY
from xxhash import xxh3_64_intdigest

BOM = "\ufeff"
ROWS = "label,item,town\n1,7,Zürich\n0,8,Málaga\n1,9,Oslo\n"


class Model:
    def __init__(self, cluster, rows, name="train.csv", **data):
        self.cluster = cluster
        self.write(name, rows)
        job = {
            "data": {"train": name, **data},
            "train": {"mode": "sync", "threads": 1, "epochs": 5},
            "checkpoint": {"dir": "out"},
        }
        self.write("job.yaml", json.dumps(job, ensure_ascii=False))
        shutil.rmtree(cluster.dir / "out", ignore_errors=True)

    def write(self, name, rows):
        (self.cluster.dir / name).write_bytes(rows if isinstance(rows, bytes) else rows.encode())

    def run(self, *arguments, status=0):
        return self.cluster.run("trainer", *arguments, "--conf", "job.yaml", status=status)

    def train(self):
        self.log = self.run().stderr
        self.stored = Checkpoint(self.cluster.dir / "out")
        return self

    def refusal(self):
        return self.run(status=2).stderr

    def predict(self, rows, *flags, status=0):
        self.write("new", rows)
        return self.run("predict", "--input", "new", *flags, status=status)

    def scores(self, rows, *flags):
        return self.predict(rows, *flags).stdout.split()

    @property
    def ids(self):
        return {int(i) for i in self.stored.tables["embedding"].ids}


def ids(field, *values):
    return {xxh3_64_intdigest(v.encode(), xxh3_64_intdigest(field.encode())) for v in values}


def quoted(cell):
    return '"' + cell.replace('"', '""') + '"'


def column(name, cells):
    return f"label,{name}\n" + "".join(f"{i % 2},{quoted(c)}\n" for i, c in enumerate(cells))


SPELLINGS = {
    "7": ["7", "7.", "7.0", "7.000000000000000000e+00", "0.7E1"],
    "-123456": ["-123456.0"],
    "123456": ["123456.0"],
    "12345678": ["12345678", "1.2345678E7", "12345678.0"],
    "100000": ["1e+05"],
    "": ["", "NA", "N/A", "n/a", "#N/A", "<NA>", "null", "NULL", "NaN", "nan", "\\N"],
    "0": ["0.0", "-0", "-0.0"],
    "true": ["true", "True", "TRUE"],
    "false": ["False", "FALSE"],
    "2024-01-05": ["2024/01/05", "2024.1.5", "2024/1/5", "2024-01-05T00:00:00.000Z"],
    "2024-01-05 09:30:00.25": ["2024/01/05T09:30:00.250+00:00"],
}
OTHERS = ["007", "007.0", "+7", "7.5", "7.50", "1e5", "05/01/2024", "2024/13/01", "Tree", "-"]


@pytest.mark.parametrize("fields", [{}, {"v": {"pooling": "mean"}}])
def test_a_value_has_the_id_of_its_canonical_spelling(cluster, fields):
    cells = [cell for group in SPELLINGS.values() for cell in group] + OTHERS
    model = Model(cluster, column("v", cells), sparse="v", fields=fields).train()
    assert model.ids == ids("v", *SPELLINGS, *OTHERS)
    model = Model(cluster, column("v", cells), sparse="v", fields=fields, ids="literal").train()
    assert model.ids == ids("v", "", *set(cells) - set(SPELLINGS[""]))


def test_a_version_1_model_keeps_literal_ids_when_it_scores_resumes_and_starts_another(cluster):
    shutil.copytree(REPOSITORY / "test/checkpoints/v1", cluster.dir, dirs_exist_ok=True)
    header, row = (cluster.dir / "train.csv").read_text().splitlines()[:2]
    cells = dict(zip(header.split(","), row.split(","), strict=True))
    (cluster.dir / "new.csv").write_text(
        f"{header}\n" + ",".join((cells | {"user": "7.0"}).values()) + "\n"
    )
    start = ["trainer", "--conf", "job.yaml", "--set", "data.train=new.csv"]
    warm = ["--set", "checkpoint={dir: warm, init_from: model}"]
    refused = cluster.run(*start, *warm, "--set", "data.ids=canonical", status=2)
    assert "another data.ids" in refused.stderr
    cluster.run(*start, *warm)
    cluster.run(*start, "--resume")
    for name in "warm", "model":
        stored = {int(i) for i in Checkpoint(cluster.dir / name).tables["embedding"].ids}
        assert stored & ids("user", "7", "7.0") == ids("user", "7.0")


@pytest.mark.parametrize("data", [{}, {"sparse": "v"}, {"fields": {"v": {"split": ","}}}])
def test_a_list_is_a_list_in_every_spelling(cluster, data):
    odd = ["a, b", "it's", 'é"😀', "New York"]
    cells = ["[1, 2]", "[]", "", json.dumps(odd), "['x']", "[3]"]
    model = Model(cluster, column("v", cells), **data).train()
    assert model.ids == ids("v", "1", "2", "3", "x", *odd)
    same = ["[1, 2]", "[1.0,2.0]", "[1 2]", "[1.\n 2.]", "['1' '2']", "{1,2}", "(1, 2)", "1,2"]
    assert len(set(model.scores(column("v", [*same, "[1, null, 2]"])))) == 1
    first, *rest = model.scores(column("v", [json.dumps(odd), repr(odd), "[New York]", "[]"]))
    assert first == rest[0] and len(set(rest)) == 3


def test_brackets_around_the_parts_of_a_split_cell_are_text(cluster):
    model = Model(cluster, column("v", ["[a]|[b]", "(none)"]), fields={"v": {"split": "|"}})
    assert model.train().ids == ids("v", "[a]", "[b]", "(none)")


@pytest.mark.parametrize("data", [{}, {"dense": "emb"}])
def test_numbers_in_one_cell_are_as_many_dense_inputs(cluster, data):
    model = Model(cluster, column("emb", ["0.1,0.2,0.3", "0.3,0.1,0.5", ""]), **data).train()
    (cluster.dir / "train.csv").unlink()
    expected = model.scores("emb.1,emb.2,emb.3\n0.5,0,2\n0.5,0,2\n0.5,,2\nNA,NA,NA\n")
    assert model.scores(column("emb", ["[0.5, 0, 2]", "0.5 0 2", "[.5,null,2]", "[]"])) == expected
    assert len(set(expected)) == 3
    assert "has 2 numbers" in model.predict(column("emb", ["[1, 2]"]), status=2).stderr


def test_roles_go_by_words_leave_empty_columns_open_and_obey_exclude(cluster):
    rows = 'label,bid,userId,coupon,Leak,sum\n1,3,1,,1,"1,234.5"\n0,4,2,,0,"2,000.5"\n'
    model = Model(cluster, rows, exclude="leak").train()
    assert "data.dense: [bid]" in model.log
    assert "data.sparse: [bid, coupon, sum, userid]" in model.log
    assert len(model.scores("bid,userId,coupon,sum\n3,1,SPRING,5\n")) == 1
    assert "data.sparse" in model.run("--set", "data.exclude=[leak, sum]", status=2).stderr
    assert "the nearest is 'Leak'" in Model(cluster, rows, exclude="laek").refusal()
    assert "in data.sparse too" in Model(cluster, rows, exclude="bid", sparse="bid").refusal()


def test_dialects_and_encodings_give_the_same_scores(cluster):
    model = Model(cluster, ROWS, sparse=["item", "town"]).train()
    expected = model.scores(ROWS)
    assert len(set(expected)) == 3
    for rows, key in [
        (ROWS.replace(",", "\x01"), None),
        (ROWS.replace(",", "::"), 'delimiter="::"'),
        (ROWS.replace(",", " "), 'delimiter=" "'),
        (ROWS.replace(",", "   "), 'delimiter=" "'),
        (ROWS.encode("cp1252"), "encoding=windows-1252"),
        (ROWS.encode("utf-16-be"), "encoding=UTF-16BE"),
        (ROWS.encode("utf-32"), None),
        ("# item,town\n7,Zürich\n8,Málaga\n9,Oslo\n", None),
        (ROWS.replace("label,", '"two\r\nlines",'), None),
        (ROWS.replace("item", "`item`"), None),
    ]:
        assert model.scores(rows, *(["--set", f"data.{key}"] if key else [])) == expected, rows
        if key:
            assert f"data.{key.split('=')[0]}" in model.predict(rows, status=2).stderr
    hive = ROWS.replace("item", "logs.item").replace("town", "logs.town")
    assert "the nearest is 'logs.item'" in model.predict(hive, status=2).stderr
    assert "iconv -l" in model.run("--set", "data.encoding=klingon", status=2).stderr


def test_characters_survive_the_ends_of_chunks_and_a_wrong_one_has_its_line(cluster):
    words = [f"日本{'語' * (n % 5)}{n}" for n in range(4000)]
    rows = column("v", words).encode("shift_jis")
    assert Model(cluster, rows, encoding="shift_jis").train().ids == ids("v", *words)
    assert "train.csv:4002: " in Model(cluster, rows + b"1,\x81 \n", encoding="sjis").refusal()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le"])
@pytest.mark.parametrize("data", [{}, {"positive": "1"}])
def test_joined_files_are_their_parts(cluster, encoding, data):
    header, body = ROWS.split("\n", 1)
    whole = Model(cluster, f"{header}\n{body * 3}", **data).train()
    expected = whole.scores(ROWS) * 3
    joined = f'{BOM}{ROWS}{BOM}{ROWS}{BOM}"Label","Item","Town"\r\n{body}'.encode(encoding)
    model = Model(cluster, joined, **data).train()
    assert model.stored.fingerprint() == whole.stored.fingerprint()
    assert model.scores(joined) == expected


def test_a_header_in_another_order_is_never_skipped_or_scored(cluster):
    joined = ROWS + "label,town,item\n1,Oslo,7\n"
    data = {"sparse": ["item", "town"], "on_error": "skip", "max_error_rate": 1}
    assert "train.csv:5: this line is a header" in Model(cluster, joined, **data).refusal()
    model = Model(cluster, ROWS, **data).train()
    assert "new:5: this line is a header" in model.predict(joined, status=2).stderr


def test_a_header_is_used_where_the_job_names_the_columns(cluster):
    model = Model(cluster, "1\t7\tios\n0\t8\tweb\n", columns=["label", "item", "device"]).train()
    expected = model.scores("7\tios\n8\tweb\n")
    assert model.scores("Id,item,device\n501,7,ios\n502,8,web\n") == expected
    assert model.scores("device,item\nios,7\nweb,8\n") == expected
    assert "is a header" in model.predict("label,item,dev\n1,7,ios\n", status=2).stderr


def test_predict_speaks_of_empty_rows_and_files(cluster):
    model = Model(cluster, ROWS).train()
    result = model.predict(ROWS + ",,\n")
    assert len(result.stdout.split()) == 4 and "new:5: the row has nothing but" in result.stderr
    assert "there are no rows in new" in model.predict("").stderr


def test_backslash_escapes_are_read_or_refused_and_never_hide_rows(cluster):
    rows = 'label,v\n1,"27\\""\n0,b\n1,"c\\\\"\n0,"a \\"big\\",\none"\n'
    model = Model(cluster, rows, escape="backslash").train()
    assert model.ids == ids("v", '27"', "b", "c\\", 'a "big",\none')
    skip = {"sparse": "v", "on_error": "skip", "max_error_rate": 1}
    inches = 'label,v\n1,"27\\""\n0,b\n0,"24\\""\n1,c\n'
    assert "data.escape" in Model(cluster, inches, **skip).refusal()
    assert "data.escape" in Model(cluster, 'label,v\n1,"a \\"b\\" c"\n0,d\n').refusal()
    model = Model(cluster, 'label,v\nx,"a\n0,b\nc"\n' + "1,d\n" * 5, **skip)
    assert "5 rows, 3 skipped" in model.run("check").stdout


def test_labels_may_have_a_threshold_or_be_rates(cluster):
    ratings = "label,v\n5.0,a\n2.5,b\n4.5,c\n4,d\n"
    assert "data.positive_from" in Model(cluster, ratings, positive=[4, 5]).refusal()
    for data, rate in [({"positive_from": 4}, 0.75), ({"positive": [4, 5], "negative": 4.5}, 0.5)]:
        assert f"label rate {rate:.4f}" in Model(cluster, ratings, **data).run("check").stdout
    assert "data.weight" in Model(cluster, "label,v\n0,a\n2,b\n").refusal()
    model = Model(cluster, "label,n,v\n0.1,3,a\n0.5,1,a\n0.8,2,b\n", weight="n")
    model.run("--set", "train.epochs=400")
    scores = [float(score) for score in model.scores("v\na\nb\n")]
    assert scores == pytest.approx([0.2, 0.8], abs=0.02)


def test_a_libsvm_row_is_a_vector_and_may_have_a_weight(cluster):
    model = Model(cluster, "1 1:1 5:1\n0 2:1 5:1\n0 1:1 16:1\n", "t.libsvm").train()
    expected = model.scores("1 1:1 5:1\n0 2:1 5:1\n")
    assert expected[0] != expected[1]
    assert model.scores(f"1 5:1 1:1\n{BOM}0 0:0 2:1 5:1\n") == expected
    assert model.scores("1:1 5:1\n2:1 5:1\n") == expected
    assert model.scores("1:2.5 1:1 5:1\n0:2.5 2:1 5:1\n") == expected
    assert "cannot tell" in model.predict("0:2.5 2:1 5:1\n", status=2).stderr
    model = Model(cluster, "1:3 4:1\n0:1 4:1\n", "t.libsvm")
    model.run("--set", "train.epochs=400")
    assert float(model.scores("4:1\n")[0]) == pytest.approx(0.75, abs=0.02)


def test_vowpal_wabbits_places_words_tags_and_namespaces(cluster):
    model = Model(cluster, "1 |f :0.5 :2 town:aa\n-1 |f :7 town:bb\n", "t.vw").train()
    assert model.ids == ids("f", "0", "1", "town:aa", "town:bb")
    assert model.scores("id7|f :1\n8|f :1\n", "--keep", "tag")[::2] == ["id7", "8"]
    rows = "1 |user age:31 |item age:2\n-1 |user age:50 |item age:9\n"
    model = Model(cluster, rows, "t.vw", dense="age").train()
    assert "data.dense: [item^age, user^age]" in model.log.replace('"', "")
    assert len(set(model.scores("|user age:45\n|item age:45\n|other age:45\n"))) == 3
    assert "'age:old'" in model.predict("|user age:old\n", status=2).stderr


def test_more_slots_than_tables_keep_their_ids_apart(cluster):
    rows = "".join(f"label:{y} " + " ".join(f"s{n}:{y}" for n in range(300)) + "\n" for y in (0, 1))
    assert len(Model(cluster, rows, "t.slot").train().ids) == 600


@pytest.mark.skipif(not shutil.which("zstd"), reason="needs zstd")
def test_zstd_may_have_any_window_and_frames_to_skip(cluster):
    model = Model(cluster, ROWS).train()
    command = ["zstd", "--long=31", "--single-thread", "-1"]
    packed = subprocess.run(command, input=ROWS.encode(), capture_output=True, check=True).stdout
    skipped = struct.pack("<II", 0x184D2A5E, 4) + b"note"
    assert model.scores(skipped + packed + skipped) == model.scores(ROWS)


@pytest.mark.parametrize(
    ("name", "start", "kind"),
    [
        ("a", b"\x04\x22\x4d\x18", "lz4"),
        ("a", b"\xff\x06\0\0sNaPpY", "snappy"),
        ("a.csv.snappy", b"\0\0\0\x20", "snappy"),
        ("a", b"BZh11AY&SY", "bzip2"),
    ],
)
def test_other_packings_are_named(cluster, name, start, kind):
    rows = start + random.Random(1).randbytes(40)
    assert f"{name} is {kind};" in Model(cluster, rows, name).refusal()


def test_booleans_are_numbers_where_the_job_says_so(cluster):
    rows = 'label,new,flags\n1,True,"[true, false]"\n0,FALSE,"[False, True]"\n'
    model = Model(cluster, rows, dense=["new", "flags"]).train()
    expected = model.scores('new,flags\n1,"[1, 0]"\n0,"[0, 1]"\n')
    assert expected[0] != expected[1] and model.scores(rows) == expected
    assert "inferred data.dense: []" in Model(cluster, rows).train().log


def test_numpys_scalars_are_items_and_its_cut_arrays_are_refused(cluster):
    rows = 'label,ids,tags,emb\n1,"[1, 2]","[a, b]","[0.5, 2]"\n0,[3],[c],"[1.5, 1]"\n'
    model = Model(cluster, rows).train()
    row = """"[np.int64(1), np.int64(2)]","[np.str_('a'), 'b']","[np.float32(0.5), 2]"\n"""
    assert model.scores("ids,tags,emb\n" + row) == model.scores(rows)[:1]
    for cut in ["[1 2 3 ... 7 8 9],[a],", "[1],['a' 'b' ... 'y' 'z'],"]:
        assert "left out the middle" in model.predict(f"ids,tags,emb\n{cut}\n", status=2).stderr
    assert len(model.scores('ids,tags,emb\n[1],"[a, ... and more]",\n')) == 1


def test_numpys_nulls_do_not_swallow_the_items_after_them(cluster):
    rows = """label,ids,tags\n1,"[1, 2]","[a, b]"\n0,[3],['None of these']\n"""
    model = Model(cluster, rows).train()
    printed = "ids,tags\n[1 None 2],[None None 'a' nan 'b' None]\n[None 3],[None of these]\n"
    assert model.scores(printed) == model.scores(rows)


def test_json_lines_refuse_a_late_list_and_another_encoding(cluster):
    model = Model(cluster, ROWS, sparse=["item", "town"]).train()
    rows = '{"item": null, "town": "Oslo"}\n' * 200 + '{"item": [7, 8], "town": "Oslo"}\n'
    message = model.predict(rows, status=2).stderr
    assert "new:201: column 'item' holds lists" in message and "data.lists" in message
    row = '{"item": 7, "town": "Zürich"}\n'.encode("cp1252")
    message = model.predict(row, status=2).stderr
    assert "column 'town'" in message and "data.encoding" in message
    assert model.scores(row, "--set", "data.encoding=cp1252") == model.scores(ROWS)[:1]


@pytest.mark.parametrize(
    "rows, name, data, warning, sound",
    [
        ("label,n\n1,950\n0,1.234\n", "t.csv", {"dense": "n"}, "'1.234' is read", ("950", "9.5")),
        (
            "label:1 usr:3\nlabel:0 usr:4\n",
            "t.slot",
            {"sparse": "user"},
            "such as 'user'",
            ("usr", "user"),
        ),
        (
            "label,a\n" + "yess,x\nno,y\n" * 300 + "yes,x\n",
            "t.csv",
            {"positive": "yes"},
            "positive lists",
            ("yess", "yes"),
        ),
    ],
    ids=["thousands", "slot", "positive"],
)
def test_training_warns_of_likely_mistakes(cluster, rows, name, data, warning, sound):
    assert warning in Model(cluster, rows, name, **data).train().log
    assert "warning" not in Model(cluster, rows.replace(*sound), name, **data).train().log


@pytest.mark.parametrize("setting", ["model.task=regression", "data.positive=[4]"])
def test_a_doubtful_label_and_weight_is_refused_whatever_the_labels(cluster, setting):
    model = Model(cluster, "4 1:1 5:1\n2 3:1 6:1\n", "t.libsvm")
    model.run("--set", setting)
    for rows in ["4:2.5 1:0.5 5:3\n2:1 3:1 6:1\n", "2:2.5 3:1 6:1\n"]:
        assert "cannot tell" in model.predict(rows, "--set", setting, status=2).stderr
    expected = model.scores("0 1:0.5 5:3\n0 3:2 6:1\n", "--set", setting)
    assert model.scores("1:0.5 5:3\n3:2 6:1\n", "--set", setting) == expected
