"""A job that trains until the test stops it, so that no fault can come too late."""

import signal
import time

from .process import wait_until
from .shims import Fault

POLL_S = 0.05
SETTINGS = {"train.epochs": 100_000, "data.eval": None, "cluster.failover_after": "2s"}
ROLLBACKS = ("rolling back", "resuming from", "what rank 0 loads", "are dropped")


def own_servers(cluster, count, *flags, **options):
    """Each with a root of its own."""
    return [cluster.server(*flags, root=cluster.scratch("root"), **options) for _ in range(count)]


class EndlessJob:
    def __init__(self, cluster, servers, settings, trainers=2):
        self.job = cluster.job(SETTINGS | settings, servers, trainers)
        self._pace = Fault(cluster, "slow", "send", times=0).env  # It only saves CPU time.
        self.ranks, self._logs = {}, []  # The first has only those that should run.
        for rank in range(trainers):
            self.start_rank(rank)
        self.witness = servers[0]  # A member, which the test leaves alone while it asks.
        self.train_on()

    @property
    def log(self):
        return "".join(rank.stderr for rank in self._logs)

    def state(self):
        assert all(rank.status is None for rank in self.ranks.values()), self.log
        jobs = self.witness.jobs()
        return jobs[0] if jobs and jobs[0]["phase"] == "running" else None

    def wait_for(self, condition, what):
        def met():
            time.sleep(POLL_S)  # Each look starts a process.
            state = self.state()
            return state if state and condition(state) else None

        return wait_until(met, what)

    def train_on(self):
        step = self.wait_for(bool, "the job to run")["step"]
        return self.wait_for(lambda state: state["step"] > step + 2, "more steps")

    def wait_for_members(self, servers):
        """Until these are the members, with every replica in place. Returns the placement."""

        def has_them(state):
            placement = state["placement"]
            members = {s["server"] for s in placement["servers"] if s["state"] == "member"}
            return members == {s.address for s in servers} and not placement["lacking_replica"]

        return self.wait_for(has_them, "the partitions to be in place")["placement"]

    def wait_for_ranks(self, ranks):
        self.wait_for(lambda state: state["ranks"] == sorted(ranks), f"ranks {ranks} to train")
        return self.train_on()

    def restart_rank(self, rank):
        self.ranks[rank].kill()
        self.start_rank(rank)

    def start_rank(self, rank):
        self.ranks[rank] = self.job.start(rank=rank, env=self._pace)
        self._logs.append(self.ranks[rank])

    def start_resize(self, servers):
        self.job.configure({}, servers, self.job.trainers)
        return self.job.cluster.start("trainer", "resize", "--conf", self.job.path, "--json")

    def resize(self, servers):
        assert self.start_resize(servers).wait().done["servers"] == len(servers)

    def stop_and_compare(self, may_roll_back=False):
        """The model must be that of an undisturbed run without servers, at the same step."""
        self.train_on()
        assert may_roll_back or not any(text in self.log for text in ROLLBACKS), self.log
        self.ranks[0].signal(signal.SIGTERM)
        step = self.ranks[0].wait(1).events("checkpoint")[-1]["step"]
        for rank in self.ranks.values():
            rank.kill()
        alone = {"cluster.replicas": None, "checkpoint.dir": "alone", "checkpoint.keep": 10_000}
        quiet = self.job.but(alone | {"checkpoint.every": step}, servers=[], trainers=1)
        trainer = quiet.start()
        trainer.wait_for(lambda: trainer.events("checkpoint"), "the same step")
        trainer.kill()
        flags = "--input", "eval.csv", "--checkpoint", step
        scores = self.job.run("predict", *flags).stdout
        assert len(set(scores.split())) > 1
        assert scores == quiet.run("predict", *flags).stdout
