"""conf/slurm/train.sbatch, on a Slurm of one node whose files are all in the test's folder."""

import json
import os
import re
import shutil
import subprocess

import pytest
from checkpoint_reader import Checkpoint, steps
from harness import BUILD, REPOSITORY, audit, clicks, wait_until

CONF = """
ClusterName=soak
SlurmctldHost=localhost
AuthInfo=socket={dir}/munge.socket
StateSaveLocation={dir}/state
SlurmdSpoolDir={dir}/spool
SlurmctldPidFile={dir}/slurmctld.pid
SlurmdPidFile={dir}/slurmd.pid
ProctrackType=proctrack/linuxproc
MailProg=/bin/true
SchedulerParameters=batch_sched_delay=0
NodeName=localhost CPUs={cpus}
PartitionName=all Nodes=localhost Default=YES State=UP
"""


class Slurm:
    def __init__(self, cluster):
        self.cluster, folder = cluster, cluster.dir
        (folder / "slurm.conf").write_text(CONF.format(dir=folder, cpus=os.cpu_count()))
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        (folder / "spool").mkdir()
        (folder / "munge.key").write_bytes(os.urandom(128))
        path = f"{BUILD}:{os.environ['PATH']}"
        self.env = {"SLURM_CONF": str(folder / "slurm.conf"), "PATH": path}
        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        self.start("munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files)
        wait_until((folder / "munge.socket").exists, "munged")
        self.start("slurmctld", "-D")
        node = self.start("slurmd", "-D")
        node.wait_for(lambda: self.start("sinfo", "-ho%T").wait(None).stdout == "idle\n", "work")

    def start(self, program, *arguments):
        return self.cluster.start(shutil.which(program), *arguments, env=self.env)

    def submit(self, job, *options):
        script = REPOSITORY / "conf/slurm/train.sbatch"
        return self.start("sbatch", "--parsable", *options, script, job.path).wait().stdout.strip()

    def finish(self, number):
        """Waits until the job has left the queue. Returns its exit status and its output."""
        wait_until(lambda: not self.start("squeue", "-h").wait().stdout, "an empty queue")
        record = self.start("scontrol", "show", "job", number).wait().stdout
        output = (self.cluster.dir / f"slurm-{number}.out").read_text()
        print(output)
        return int(re.search(r" ExitCode=(\d+):0", record)[1]), output


@pytest.fixture
def slurm(cluster):
    # slurmd would make control groups of its own among the machine's.
    subprocess.check_call(["mount", "-t", "tmpfs", "none", "/sys/fs/cgroup"])
    cluster.defer(lambda: subprocess.check_call(["umount", "/sys/fs/cgroup"]))
    # With 127.0.0.1 as the only address, Slurm resolves no name.
    subprocess.check_call(["ip", "address", "add", "127.0.0.2/8", "dev", "lo"])
    cluster.defer(
        lambda: subprocess.check_call(["ip", "address", "del", "127.0.0.2/8", "dev", "lo"])
    )
    return Slurm(cluster)


def test_the_script_trains_and_passes_on_the_status(cluster, slurm, report):
    job = cluster.job(audit.SETTINGS | {"cluster.trainers": None})
    status, output = slurm.finish(slurm.submit(job))
    assert status == 0 and "error" not in output and not list(cluster.dir.glob(".sherd-key*"))
    audit.assert_each_row_applied(job)
    status, output = slurm.finish(slurm.submit(job.but({"data.train": "absent.csv"})))
    assert status == 2 and "absent.csv" in output
    report("train.sbatch applied each row once, and exits 2 without its data")


def test_the_time_limit_saves_and_the_next_job_goes_on(cluster, slurm, report):
    job = cluster.job({"train.mode": "sync", "train.epochs": 1_000_000, "cluster.trainers": None})
    # The signal is due at once, ten minutes before the limit, and Slurm looks every 30 s.
    status, _ = slurm.finish(slurm.submit(job, "--time=10"))
    (step,) = steps(job.checkpoints)
    assert status == 1 and step > 0

    job = job.but({"train.epochs": Checkpoint(job.checkpoints).marks[0] // 2**40 + 2})
    status, output = slurm.finish(slurm.submit(job))
    assert status == 0 and str(step) in output
    straight = job.but({"checkpoint.dir": "straight"})
    straight.train()
    assert len({str(Checkpoint(run.checkpoints).fingerprint()) for run in (job, straight)}) == 1
    report(f"saved at step {step} ahead of the time limit, and resumed to the same bits")


def test_srun_places_several_trainers(cluster, slurm, report):
    job = cluster.job(audit.SETTINGS | {"cluster.trainers": None}, cluster.servers(2))
    trainer = [BUILD / "trainer", "--conf", job.path, "--json"]
    ranks = slurm.start("srun", "--overcommit", "--ntasks=4", *trainer).wait()
    rows = [done["rows"] for done in ranks.events("done")]
    assert len(rows) == 4 and sum(rows) == clicks.TRAIN_ROWS
    audit.assert_each_row_applied(job)
    report(f"srun's 4 tasks trained {rows} rows, each once")


def test_a_pty_shell_is_alone_and_its_srun_places_trainers(cluster, slurm, report):
    job = cluster.job(audit.SETTINGS | {"cluster.trainers": None}, cluster.servers(1))
    trainer = f"trainer --conf {job.path} --json"
    (cluster.dir / "shell.sh").write_text(f"""
        echo $SLURM_PTY_PORT >port
        {trainer} --set checkpoint.dir=alone >alone.json
        srun --overlap --overcommit --ntasks=3 sh -c '{trainer}; exit' >placed.json
    """)
    shell = "srun --overcommit --ntasks=2 --pty sh -c '[ $SLURM_PROCID != 0 ] || sh -e shell.sh'"
    slurm.start("script", "--return", "--quiet", "--command", shell, "/dev/null").wait()
    assert int((cluster.dir / "port").read_text()) > 0
    alone, placed = (
        [json.loads(line)["rows"] for line in (cluster.dir / name).open() if '"done"' in line]
        for name in ("alone.json", "placed.json")
    )
    assert alone == [clicks.TRAIN_ROWS] and len(placed) == 3
    audit.assert_each_row_applied(job)
    report(f"in a shell of srun --pty, a trainer was alone, and srun's trained {placed} rows")
