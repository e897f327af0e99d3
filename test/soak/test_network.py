"""Two servers and two trainers, each in a network namespace, on a slow network that splits."""

import os
import shutil
import statistics
import subprocess
import time

import pytest
from checkpoint_reader import Checkpoint
from harness import wait_until

DELAY_MS, PARTITION_S = 20, 10


def output(*command):
    return subprocess.check_output([str(word) for word in command], text=True)


class Host:
    """Its link to the bridge goes through wirefilter, since not every kernel has netem."""

    def __init__(self, cluster, number):
        self.address = f"10.61.64.{number}"
        holder = cluster.start(shutil.which("unshare"), "--net", "sleep", "infinity")
        namespace = f"/proc/{holder.pid}/ns/net"
        wait_until(lambda: os.readlink(namespace) != os.readlink("/proc/self/ns/net"), "a host")
        self.enter = ["nsenter", f"--net={namespace}"]

        inner, outer, hub = f"inner{number}", f"outer{number}", f"/run/hub{holder.pid}"
        # Both programs end when their input does.
        for program, *flags in (
            ["vde_switch", "--hub", "--tap", inner, "--sock", hub],
            ["wirefilter", "-v", f"{hub}:tap://{outer}", "-d", f"{DELAY_MS / 2}+1"],
        ):
            tap = inner if program == "vde_switch" else outer
            link = cluster.start(shutil.which(program), *flags, stdin=subprocess.PIPE)
            link.wait_for(lambda tap=tap: tap in output("ip", "link"), tap)
            link.wait_for(lambda: os.path.exists(f"{hub}/ctl"), hub)
        output("ip", "link", "set", outer, "master", "bridge0", "up")
        output("ip", "link", "set", inner, "netns", holder.pid)
        output(*self.enter, "ip", "address", "add", f"{self.address}/24", "dev", inner)
        output(*self.enter, "ip", "link", "set", inner, "up")

    def drop_packets_from(self, hosts):
        sources = ", ".join(host.address for host in hosts)
        chain = f"type filter hook input priority 0; ip saddr {{ {sources} }} drop;"
        output(*self.enter, "nft", f"table ip cut {{ chain input {{ {chain} }}; }}")

    def heal(self):
        output(*self.enter, "nft", "delete table ip cut")

    def round_trip_ms(self, other):
        lines = output(*self.enter, "ping", "-c9", "-i0.1", other.address).splitlines()
        return statistics.median(float(t.split("time=")[1][:-3]) for t in lines if "time=" in t)


@pytest.fixture
def hosts(cluster):
    output("ip", "link", "add", "bridge0", "up", "type", "bridge")
    cluster.defer(lambda: output("ip", "link", "delete", "bridge0"))
    return [Host(cluster, number) for number in range(1, 5)]


# With the short deadline, trainers give up their connections in the partition, and make new ones.
@pytest.mark.parametrize("deadline", ["180s", "15s"])
def test_delay_and_a_partition_change_no_bit(cluster, hosts, report, deadline):
    settings = {"train.batch_size": 64, "train.epochs": 2, "checkpoint.every": 10}
    calm = cluster.job(settings | {"cluster.rpc_deadline": deadline}, cluster.servers(1), 2)
    calm.train()
    round_trip_ms = hosts[2].round_trip_ms(hosts[0])
    assert round_trip_ms > 2 * DELAY_MS * 0.9

    addresses = [f"{host.address}:6164" for host in hosts[:2]]
    for host, address in zip(hosts, addresses, strict=False):
        cluster.start("pserver", "--listen", address, "--insecure", wrapper=host.enter)
    job = calm.but({"checkpoint.dir": "rough"}, addresses)
    began = time.monotonic()
    ranks = [job.start(rank=rank, wrapper=host.enter) for rank, host in enumerate(hosts[2:])]
    ranks[0].wait_for(lambda: len(ranks[0].events("checkpoint")) >= 2, "two checkpoints")

    # Each side has a server and a trainer.
    for side, others in ((hosts[::2], hosts[1::2]), (hosts[1::2], hosts[::2])):
        for host in side:
            host.drop_packets_from(others)
    time.sleep(PARTITION_S)
    saves = len(ranks[0].events("checkpoint"))
    assert saves <= 3 and [rank.status for rank in ranks] == [None, None]
    for host in hosts:
        host.heal()
    healed = time.monotonic()
    ranks[0].wait_for(lambda: len(ranks[0].events("checkpoint")) > saves, "the next checkpoint")
    pause_s = time.monotonic() - healed

    done = [rank.wait().done for rank in ranks]
    assert Checkpoint(job.checkpoints).fingerprint() == Checkpoint(calm.checkpoints).fingerprint()
    report(
        f"round trip {round_trip_ms:.0f} ms, deadline {deadline}: {done[0]['steps']} sync steps in "
        f"{time.monotonic() - began:.0f} s, with the same bits as on loopback; the next checkpoint "
        f"came {pause_s:.1f} s after the partition of {PARTITION_S} s"
    )
