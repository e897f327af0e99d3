"""What a message about a wrong or changed setting shows."""

import pytest
from harness import clicks


@pytest.mark.parametrize(
    "setting, advice",
    [
        ("model.type=transformer", "is not one of: lr, fm,"),
        ("train.mode=mmoe", "is not one of: "),
        ("train.momentum=1", "unknown key 'train.momentum'; the choices are: mode, "),
        ("data.fields.tag.vocabulary=1", "unknown option; the choices are: "),
    ],
)
def test_a_name_that_is_near_none_gets_the_choices(cluster, setting, advice):
    log = cluster.job().run("check", "--set", setting, status=2).stderr
    assert advice in log and "did you mean" not in log


def test_a_near_name_is_offered(cluster):
    for wrong, right in ("depfm", "deepfm"), ("wide", "wide_deep"), ("FM", "fm"):
        log = cluster.job().run("check", "--set", f"model.type={wrong}", status=2).stderr
        assert f"did you mean '{right}'?" in log


def test_long_lists_are_shown_where_they_differ(cluster):
    names = [f"column_{chr(97 + n // 26)}{chr(97 + n % 26)}" for n in range(60)]
    header, row = ",".join(names), ",".join(names).replace("column", "value")
    (cluster.dir / "rows.csv").write_text(f"label,{header}\n0,{row}\n1,{row}\n")
    job = cluster.job({"data.train": "rows.csv", "data.sparse": names}, base=clicks.COMMON)
    job.train()
    fewer = job.but({"data.sparse": names[:40] + names[41:]})
    log = fewer.run("predict", "--input", "rows.csv", status=2).stderr
    old, new = log.split("data.sparse (...")[1].split(", now ...")[:2]
    assert "column_bn, column_bo, column_bp" in old and "column_bn, column_bp" in new
