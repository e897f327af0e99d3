"""How the time of an export grows with the table's rows, and that of start-up with the columns."""

import functools
import math
import resource
import subprocess
import time
from statistics import median

import harness

FORMATS = ["safetensors", "onnx", "text"]
TEXT_TARGET = 10
# For ten times the work. Caches make a linear cost grow a little faster than the work does.
GROWTH_TARGET = 13
COLUMNS = [1_600, 16_000]


def timed(*arguments):
    """Runs the trainer, and returns its seconds on the clock and on the CPUs."""

    def now():
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return {"clock": time.monotonic(), "CPU": usage.ru_utime + usage.ru_stime}

    start = now()
    command = [harness.BUILD / "trainer", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=harness.TIMEOUT_S)
    if done.returncode != 0:
        raise SystemExit(f"the trainer failed:\n{done.stderr}")
    return {kind: seconds - start[kind] for kind, seconds in now().items()}


def print_times(name, runs):
    clock, cpu = (harness.spread([run[kind] for run in runs], ".2f") for kind in ("clock", "CPU"))
    print(f"  {name:<22}{clock} s; on the CPUs {cpu} s")


def print_ratio(what, runs, others, target):
    clock, cpu = (
        median(run[kind] for run in runs) / median(run[kind] for run in others)
        for kind in ("clock", "CPU")
    )
    figure = f"{clock:.1f} times; on the CPUs {cpu:.1f}"
    harness.print_target(what, figure, f"at most {target}", clock <= target)


def time_exports(folder, table_rows, repeats):
    folder.mkdir()
    job = harness.make_job(folder, 1000, eval_rows=1000)
    harness.generate(
        folder / "train.tsv", math.ceil(table_rows / harness.SPARSE_FIELDS), "--new-ids"
    )
    saved = {"checkpoint.dir": folder / "out"}
    done = harness.train(job, saved)

    def export(kind):
        flags = ["--set", f"checkpoint.dir={folder / 'out'}", "--output", folder / "model"]
        seconds = timed("export", "--conf", job, "--format", kind, *flags)
        for path in folder.glob("model*"):
            path.unlink()
        return seconds

    times = harness.in_turns({kind: functools.partial(export, kind) for kind in FORMATS}, repeats)
    print(f"\nexporting {done['table_rows']:,} table rows")
    for kind, runs in times.items():
        print_times(kind, runs)
    print_ratio("text to safetensors", times["text"], times["safetensors"], TEXT_TARGET)
    return times


def exports(folder, options):
    small = time_exports(folder / "small", options.table_rows // 10, options.repeats)
    large = time_exports(folder / "large", options.table_rows, options.repeats)
    print_ratio("onnx, 10x the rows", large["onnx"], small["onnx"], GROWTH_TARGET)


def wide_job(folder, columns):
    """Four rows, of which every other column is a number. The trainer infers which."""
    header = ",".join(f"c{n}" for n in range(columns))
    cells = ",".join("0.5" if n % 2 else "a" for n in range(columns))
    rows = "".join(f"{n % 2},{cells}\n" for n in range(4))
    (folder / f"{columns}.csv").write_text(f"label,{header}\n{rows}")
    job = folder / f"{columns}.yaml"
    job.write_text(
        f"data: {{train: {columns}.csv}}\n"
        "model: {type: lr}\n"
        "train: {threads: 1, batch_size: 4}\n"
        f"checkpoint: {{dir: out-{columns}}}\n"
    )
    return job


def start_up(folder, options):
    sides = {
        f"{columns:,} columns": functools.partial(
            timed, "--conf", wide_job(folder, columns), "--fresh"
        )
        for columns in COLUMNS
    }
    times = harness.in_turns(sides, options.repeats)
    print("\na whole job on four rows")
    for name, runs in times.items():
        print_times(name, runs)
    narrow, wide = times.values()
    print_ratio("10x the columns", wide, narrow, GROWTH_TARGET)
