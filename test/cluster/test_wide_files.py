"""Each of very many columns is found by its name. test/bench/commands.py has the time it takes."""

import random

COLUMNS = 5000


def test_thousands_of_columns_are_found_in_any_order_and_letter_case(cluster):
    draw = random.Random(1)
    columns = {"label": list("01010101")}
    for n in range(COLUMNS):
        columns[f"c_{n}"] = draw.choices(["0.25", "0.5"] if n % 2 else ["a", "b"], k=8)

    def write(path, names, spell=str):
        rows = [map(spell, names), *zip(*(columns[name] for name in names), strict=True)]
        (cluster.dir / path).write_text("".join(",".join(row) + "\n" for row in rows))

    write("train.csv", list(columns))
    write("eval.csv", list(columns))
    write("shuffled.csv", draw.sample(list(columns), len(columns)), str.upper)
    write("twice.csv", [*columns, "c_4000"])
    job = cluster.job({"data.dense": None, "data.sparse": None, "model.type": "lr"})
    ids = sum(len(set(columns[f"c_{n}"])) for n in range(0, COLUMNS, 2))
    assert job.train()[0].done["table_rows"] == ids
    assert job.run("predict", "--input", "shuffled.csv").stdout == job.predict()
    failure = job.run("predict", "--input", "twice.csv", status=2)
    assert f"columns 4002 and {COLUMNS + 2} are both named 'c_4000'" in failure.stderr
