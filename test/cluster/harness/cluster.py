"""The processes, ports and files of one test."""

import contextlib
import itertools
import signal
import socket

from . import clicks
from .job import Job
from .process import BUILD, Process, wait_until

CRASHES = {-signal.SIGSEGV, -signal.SIGABRT, -signal.SIGBUS, -signal.SIGILL, -signal.SIGFPE}


class Server:
    """A pserver's address, which stays the same across restarts."""

    def __init__(self, cluster, address, root, flags):
        self.cluster, self.address, self.root, self.flags = cluster, address, root, flags
        self.process = None

    def start(self, env=None):
        command = ["pserver", "--listen", self.address, "--root", self.root, "--threads", 2]
        self.process = self.cluster.start(*command, *self.flags, env=env)
        self.process.wait_for(lambda: "listening on" in self.process.stdout, "its port to open")
        return self

    def restart(self, env=None):
        """Kills it, if it still runs, and starts it empty."""
        self.process.kill()
        return self.start(env)

    def jobs(self):
        flags = list(self.flags)
        secret = flags[flags.index("--secret-file") :][:2] if "--secret-file" in flags else []
        status = self.cluster.run("pserver", "status", self.address, "--json", *secret)
        return status.events()[0]["jobs"]


class Cluster:
    def __init__(self, folder):
        self.dir = folder.resolve()
        self.dir.mkdir(exist_ok=True)
        self._processes, self._servers = [], []
        self._numbers = itertools.count()
        self._cleanups = contextlib.ExitStack()
        self._ports = contextlib.ExitStack()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        try:
            self._cleanups.close()
            self._stop_servers()
        finally:
            for process in self._processes:
                process.kill()
                print(process.transcript())
            self._ports.close()
        assert not [process for process in self._processes if process.status in CRASHES]

    def _stop_servers(self):
        """A clean stop is checked after every test, and lets a sanitizer look for leaks."""
        servers = [s.process for s in self._servers if s.process and s.process.status is None]
        for process in self._processes:
            if process not in servers:
                process.kill()
        for process in servers:
            # In this order: a SIGCONT during the exit would hang LeakSanitizer.
            process.signal(signal.SIGCONT)
            process.signal(signal.SIGTERM)
        for process in servers:
            # It would wait a while for trainers that have just been killed.
            wait_until(lambda p=process: p.status is not None or "stops at once" in p.stderr, "it")
            process.signal(signal.SIGINT)
            assert process.wait(None).status == 0 or "--exit-when-done" in process.command

    def defer(self, cleanup):
        """Calls `cleanup` after the test, before the processes are stopped."""
        self._cleanups.callback(cleanup)

    def scratch(self, name):
        """A path that no other call returns."""
        (self.dir / "scratch").mkdir(exist_ok=True)
        return self.dir / "scratch" / f"{next(self._numbers)}-{name}"

    def start(self, program, *arguments, env=None, cwd=None, wrapper=(), **streams):
        """Starts a program of the build folder, under the command `wrapper` if there is one."""
        path = BUILD / program
        command = [*wrapper, path, *arguments]
        process = Process(command, self.scratch(path.name), cwd or self.dir, env, **streams)
        self._processes.append(process)
        return process

    def run(self, *command, status=0, **options):
        return self.start(*command, **options).wait(status)

    def reserve_address(self, host="127.0.0.1"):
        """A port that refuses connections until a server takes it. A socket stays bound to it,
        so the kernel gives it to no other test while that server is down."""
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        holder = self._ports.enter_context(socket.socket(family))
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind((host, 0))
        port = holder.getsockname()[1]
        return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"

    def server(self, *flags, root=".", host="127.0.0.1", conf=None, env=None, start=True):
        """`conf` is the text of a pserver.yaml."""
        (self.dir / root).mkdir(exist_ok=True)
        if conf is not None:
            path = self.scratch("pserver.yaml")
            path.write_text(conf)
            flags = ("--conf", path, *flags)
        server = Server(self, self.reserve_address(host), self.dir / root, flags)
        self._servers.append(server)
        return server.start(env) if start else server

    def servers(self, count, *flags, **options):
        return [self.server(*flags, **options) for _ in range(count)]

    def job(self, settings=None, servers=(), trainers=1, base=None):
        """A small DeepFM on generated clicks, or the job `base`, with `settings` changed."""
        if base is None and not (self.dir / "train.csv").exists():
            clicks.write(self.dir / "train.csv", clicks.TRAIN_ROWS, seed=1)
            clicks.write(self.dir / "eval.csv", clicks.EVAL_ROWS, seed=2)
        job = Job(self, self.dir / f"job-{next(self._numbers)}.yaml", base or clicks.JOB)
        return job.configure(settings or {}, servers, trainers)
