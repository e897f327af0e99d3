"""How soon `trainer serve` has a watched job's checkpoints, and what they cost it."""

import contextlib
import http.client
import json
import math
import signal
import subprocess
import threading
import time
from pathlib import Path
from statistics import median, quantiles
from typing import NamedTuple

import harness

FILES, FILE_ROWS = 10, 5000
REST_S = 2
REQUEST_PAUSE_S = 0.002
DELAY_TARGET_S = 2
MEMORY_TARGET = 0.15


class Reply(NamedTuple):
    time: float
    seconds: float
    step: int
    score: float


class Client(threading.Thread):
    """Asks for one row's score again and again."""

    def __init__(self, address, row):
        super().__init__(daemon=True)
        self.connection = http.client.HTTPConnection(address, timeout=harness.TIMEOUT_S)
        self.body = json.dumps({"rows": [row]}).encode()
        self.replies, self.failures, self.is_done = [], 0, False

    def run(self):
        while not self.is_done:
            start = time.time()
            try:
                self.connection.request("POST", "/predict", self.body)
                reply = json.load(self.connection.getresponse())
                now = time.time()
                self.replies.append(Reply(now, now - start, reply["step"], +reply["scores"][0]))
            except (OSError, ValueError, KeyError, TypeError, http.client.HTTPException):
                self.failures += 1
                self.connection.close()
            time.sleep(REQUEST_PAUSE_S)

    def first_reply_of(self, step):
        deadline = time.monotonic() + harness.TIMEOUT_S
        while not self.replies or self.replies[-1].step < step:
            if time.monotonic() > deadline:
                raise SystemExit(f"step {step} was never served")
            time.sleep(0.01)
        return next(reply for reply in self.replies if reply.step >= step)


class Trainer:
    """A job under data.watch, which saves once for each file."""

    def __init__(self, job, settings):
        self.folder, self.step, self.files = Path(job).parent, 0, 0
        self.command, self.batch_size = harness.trainer_command(job, settings), 1000
        self.process = None

    def start(self, stack):
        log = stack.enter_context(open(self.folder / "trainer.log", "a"))  # noqa: SIM115
        self.process = stack.enter_context(
            harness.running(self.command, stdout=subprocess.PIPE, stderr=log)
        )

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        self.process.wait(harness.TIMEOUT_S)

    def add_file(self, rows, *options):
        self.files += 1
        harness.generate(self.folder / "next", rows, "--seed", str(self.files), *options)
        (self.folder / "next").rename(self.folder / f"in/{self.files:03}.tsv")
        self.step += math.ceil(rows / self.batch_size)

    def await_checkpoint(self):
        """Returns when the manifest was written, and the save's event."""
        for line in self.process.stdout:
            event = json.loads(line)
            if event["event"] == "checkpoint" and event["step"] == self.step:
                return (self.folder / f"out/step-{self.step}/manifest").stat().st_mtime, event
        raise SystemExit(f"the trainer failed:\n{(self.folder / 'trainer.log').read_text()}")


class Update(NamedTuple):
    saved_at: float
    served_at: float
    bytes: int


def follow_one_file(trainer, client):
    before = client.replies[-1]
    trainer.add_file(FILE_ROWS)
    saved_at, event = trainer.await_checkpoint()
    reply = client.first_reply_of(trainer.step)
    if reply.score == before.score:
        raise SystemExit(f"step {reply.step} gives the score of step {before.step}")
    time.sleep(0.5)  # For the server to finish applying it.
    return Update(saved_at, reply.time, event["bytes"])


def start_server(stack, job, settings):
    command = harness.trainer_command(job, settings)
    command[1:1] = ["serve", "--listen", "127.0.0.1:0"]
    command.remove("--json")
    log = stack.enter_context(open(Path(job).with_name("serve.log"), "w"))  # noqa: SIM115
    server = stack.enter_context(harness.running(command, stdout=subprocess.PIPE, stderr=log))
    line = server.stdout.readline()
    if not line.startswith("listening on "):
        raise SystemExit(f"the server did not start:\n{Path(log.name).read_text()}")
    return server.pid, line.split()[-1]


def latencies(replies):
    times = [1000 * reply.seconds for reply in replies]
    slow = quantiles(times, n=100, method="inclusive")[98]
    return f"median {median(times):.2f} ms, 99th percentile {slow:.2f}, most {max(times):.1f}"


def during(client, updates):
    return [
        reply
        for reply in client.replies
        if any(u.saved_at <= reply.time <= u.served_at + 0.1 for u in updates)
    ]


def measure(folder, table_rows, limits):
    (folder / "in").mkdir(parents=True)
    job = harness.make_job(folder, 1, 1)
    row = dict.fromkeys([f"I{i}" for i in range(1, 14)], 1)
    cells = (folder / "train.tsv").read_text().rstrip("\n").split("\t")
    row |= {f"C{i + 1}": cell for i, cell in enumerate(cells[-harness.SPARSE_FIELDS :])}
    first_rows = FILE_ROWS * math.ceil(table_rows / harness.SPARSE_FIELDS / FILE_ROWS)
    settings = limits | {
        "data.train": folder / "in",
        "data.eval": "[]",
        "data.watch": "true",
        "data.watch_settle": "10ms",
        "train.batch_size": 1000,
        "checkpoint.dir": folder / "out",
    }
    with contextlib.ExitStack() as stack:
        trainer = Trainer(job, settings | {"checkpoint.every": first_rows // 1000})
        trainer.add_file(first_rows, "--new-ids")
        trainer.start(stack)
        trainer.await_checkpoint()
        trainer.stop()
        pid, address = start_server(stack, job, settings)
        client = Client(address, row)
        client.start()
        time.sleep(REST_S)
        at_rest = list(client.replies)
        rest_bytes = harness.memory_bytes(pid, "VmRSS")
        trainer.command += ["--set", f"checkpoint.every={FILE_ROWS // 1000}"]
        trainer.start(stack)
        full = follow_one_file(trainer, client)  # As the first save after any start is.
        increments = [follow_one_file(trainer, client) for _ in range(FILES)]
        rise = harness.memory_bytes(pid, "VmHWM") / rest_bytes - 1
        client.is_done = True
        client.join()

    delays = [update.served_at - update.saved_at for update in increments]
    size = median(update.bytes for update in increments) / 2**20
    figure = f"{harness.spread(delays, '.2f')} s for {size:.1f} MiB"
    harness.print_target("an increment", figure, "2 s", max(delays) <= DELAY_TARGET_S)
    seconds = full.served_at - full.saved_at
    print(f"  {'a full checkpoint':<22}{seconds:.2f} s for {full.bytes / 2**20:,.0f} MiB")
    figure = f"{rise:.1%} over {rest_bytes / 2**20:,.0f} MiB"
    harness.print_target("rise of memory", figure, "under 15%", rise < MEMORY_TARGET)
    figure = f"{client.failures} of {client.failures + len(client.replies):,}"
    harness.print_target("failed requests", figure, "0", client.failures == 0)
    print(f"  {'requests at rest':<22}{latencies(at_rest)}")
    print(f"  {'during increments':<22}{latencies(during(client, increments))}")
    print(f"  {'during the full one':<22}{latencies(during(client, [full]))}")


def run(folder, options):
    rows = options.table_rows
    for name, limits in {"grows": {}, "evicts": {"table.max_rows": rows}}.items():
        print(f"Following a table of {rows:,} rows that {name}")
        measure(folder / name, rows, limits)
