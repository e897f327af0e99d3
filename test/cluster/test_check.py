"""`trainer check`."""

from harness import clicks

ROWS = "label,n,user,tags\n1,2.5,ann,a|b\n0,,bob,\n0,NA,,b\n0,4,ann,c\n"
JOB = clicks.COMMON | {
    "data.train": "rows.csv",
    "data.dense": ["n"],
    "data.sparse": ["user"],
    "data.fields": {"tags": {"split": "|"}},
}


def make_job(cluster, rows=ROWS, settings=None, **options):
    (cluster.dir / "rows.csv").write_text(rows)
    return cluster.job(settings, base=JOB, **options)


def test_it_shows_the_first_rows_and_the_counts_and_writes_nothing(cluster):
    job = make_job(cluster)
    text = job.run("check").stdout
    assert "rows.csv:2: label 1\n  dense:  n=2.5\n  sparse: user='ann' tags='a','b'\n" in text
    assert "train: 4 rows, 0 skipped, label rate 0.2500" in text
    [data] = job.run("check", "--json").events("data")
    assert data["sparse"] == {
        "user": {"distinct": 2, "exact": True, "empty": 1},
        "tags": {"distinct": 3, "exact": True, "empty": 1},
    }
    assert data["dense"]["n"]["zero"] == 2
    assert not job.checkpoints.exists()


def test_many_distinct_values_are_estimated(cluster):
    rows = ROWS + "".join(f"1,1,{user},a\n" for user in range(300_000))
    [data] = make_job(cluster, rows).run("check", "--json").events("data")
    assert not data["sparse"]["user"]["exact"]
    assert 294_000 < data["sparse"]["user"]["distinct"] < 306_000


def test_it_finds_a_wrong_row_at_the_end(cluster):
    job = make_job(cluster, ROWS + "1,1,ann,a\n" * 20_000 + "1,x,ann,a\n")
    assert "rows.csv:20006: column 2 (n)" in job.run("check", status=2).stderr


def test_it_warns_of_what_is_legal_but_likely_wrong(cluster):
    job = make_job(cluster, ROWS, {"data.positive": "yes"})
    assert "rows are negative" in job.run("check", status=2).stderr
    (cluster.dir / "one.csv").write_text("".join(ROWS.splitlines(keepends=True)[:2]))
    log = make_job(cluster, ROWS, {"data.eval": "one.csv"}).run("check").stderr
    assert "all rows have the same label" in log


def test_it_names_a_server_that_does_not_answer(cluster):
    up, down = cluster.server(), cluster.server(start=False)
    assert "servers answer" in make_job(cluster, servers=[up]).run("check").stderr
    job = make_job(cluster, settings={"cluster.rpc_deadline": "2s"}, servers=[up, down])
    assert down.address in job.run("check", status=1).stderr
    assert up.jobs() == []
