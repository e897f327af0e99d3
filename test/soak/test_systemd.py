"""The package and its units, under the systemd of a guest. The last test removes the package."""

import json
import os
import re
import subprocess

import pytest
from guest import Guest
from harness import BUILD, REPOSITORY, clicks
from harness.job import nest

ENDLESS = {"train.epochs": 1_000_000}
SERVED = {"cluster.pservers": ["127.0.0.1:6164"]}


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    folder = tmp_path_factory.mktemp("package")
    make = ["make", "--silent", f"-j{os.cpu_count()}", "-C", REPOSITORY]
    subprocess.check_call([*make, "deb", f"BUILD={os.path.relpath(BUILD)}", f"DEB_DIR={folder}"])
    (path,) = folder.glob("sherd_*.deb")
    return path


@pytest.fixture(scope="module")
def machine(package, tmp_path_factory):
    folder = tmp_path_factory.mktemp("guest")
    clicks.write(folder / "train.csv", clicks.TRAIN_ROWS, seed=1)
    (folder / "ids.csv").write_text("label,id\n" + "".join(f"{n % 2},{n}\n" for n in range(200000)))
    guest = Guest(folder, [package, folder / "train.csv", folder / "ids.csv"])
    guest.write("/etc/systemd/system/trainer@.service.d/quick.conf", "[Service]\nRestartSec=1")
    guest.run(f"dpkg --install /srv/{package.name}; useradd --create-home alice")
    yield guest
    guest.close()


@pytest.fixture
def guest(machine):
    yield machine
    machine.run("journalctl --no-pager -n 40 -o cat -u 'trainer@*' -u pserver")
    machine.run(
        "systemctl stop 'trainer@*' pserver; systemctl reset-failed; rm -f /etc/sherd/*.env",
        status=None,
    )


def add_job(guest, name, settings):
    """Returns the name of its unit."""
    own = {"name": name, "data.train": "/srv/train.csv", "data.eval": None}
    job = clicks.JOB | own | {"checkpoint.dir": f"/var/lib/sherd/{name}"} | settings
    guest.write(f"/etc/sherd/{name}.yaml", json.dumps(nest(job)))
    if "train.epochs" in settings:
        # An endless job would leave the shell little of the guest's one core.
        guest.run(f"systemctl set-property trainer@{name} CPUQuota=25%")
    return f"trainer@{name}"


def show(unit):
    return f"systemctl show {unit} -p ActiveState,Result,NRestarts,StatusText,ExecMainStatus"


def state(guest, unit):
    return dict(line.split("=", 1) for line in guest.run(show(unit)).splitlines())


def checkpoints(guest, name):
    return {int(step) for step in re.findall(r"step-(\d+)", guest.run(f"ls /var/lib/sherd/{name}"))}


def test_lintian_is_content_and_the_binaries_are_hardened(package, tmp_path, report):
    lintian = ["lintian", "--allow-root", "--display-info", package]
    tags = subprocess.run(lintian, text=True, stdout=subprocess.PIPE, check=True).stdout
    assert not re.search("^[EW]:|hardening", tags, re.MULTILINE), tags
    subprocess.check_call(["dpkg-deb", "--extract", package, tmp_path])
    for name in ("sherd/trainer", "sherd/pserver", "libsherd.so.0"):
        readelf = ["readelf", "--wide", "--dynamic", "--dyn-syms", tmp_path / "usr/lib" / name]
        facts = subprocess.check_output(readelf, text=True)
        assert all(mark in facts for mark in ("BIND_NOW", "__stack_chk_fail", "printf_chk"))
    report("lintian has no warning, and the binaries are hardened")


@pytest.mark.parametrize("settings", [{}, SERVED], ids=["embedded", "served"])
def test_a_job_shows_its_rate_and_stops_cleanly(guest, settings, report):
    name = "served" if settings else "embedded"
    unit = add_job(guest, name, ENDLESS | settings)
    guest.run(f"systemctl start pserver {unit}")
    status = guest.wait_for(f"systemctl status {unit}", r'Status: "training: step \d+, \d+ rows/s"')
    guest.run(f"systemctl stop {unit} pserver")
    for stopped in (state(guest, unit), state(guest, "pserver")):
        assert (stopped["ActiveState"], stopped["Result"]) == ("inactive", "success")
    assert checkpoints(guest, name)
    report(f"{name}: {status[0]}; a stop saves, and is a success")


def test_a_signal_from_elsewhere_does_not_end_a_job(guest):
    unit = add_job(guest, "signalled", ENDLESS)
    guest.run(f"systemctl start {unit}")
    guest.wait_for(show(unit), "rows/s")
    guest.run(f"systemctl kill --kill-whom=main {unit}")
    guest.wait_for(show(unit), r"(?s)(?=.*NRestarts=1)(?=.*rows/s)")


def test_a_broken_pipe_command_ends_as_failed(guest, report):
    unit = add_job(guest, "broken", {"data.pipe_command": "exit 7"})
    guest.run(f"systemctl start --no-block {unit}")
    guest.wait_for(show(unit), "ActiveState=failed")
    failed = state(guest, unit)
    assert re.match("giving up.*pipe_command", failed["StatusText"])
    report(f"failed after {failed['NRestarts']} restarts: {failed['StatusText']}")


def test_a_full_server_ends_as_failed_and_costs_no_checkpoint(guest, report):
    guest.write("/etc/sherd/pserver.env", "SHERD_FLAGS=--memory 40M")
    data = {"data.train": "/srv/ids.csv", "data.dense": None, "data.sparse": ["id"]}
    model = {"model.dim": 64, "train.batch_size": 256, "checkpoint.keep": 2}
    unit = add_job(guest, "full", SERVED | data | model | {"checkpoint.every": 30})
    guest.run(f"systemctl start pserver {unit}")
    guest.wait_for(show(unit), "ActiveState=failed")
    failed, steps = state(guest, unit), checkpoints(guest, "full")
    assert re.match("giving up.*memory", failed["StatusText"])
    assert len({step for step in steps if step % 30 == 0}) >= 2, "those of the schedule are kept"
    report(f"a full server: failed after {failed['NRestarts']} restarts, with {sorted(steps)}")


@pytest.mark.parametrize(
    "settings, remedy",
    [
        ({"data.train": "/tmp/train.csv"}, "PrivateTmp="),
        ({"checkpoint.dir": "/tmp/out"}, "deleted when the unit stops"),
        ({"checkpoint.dir": "out"}, "checkpoint.dir.*absolute path"),
        ({"train.log_dir": "logs"}, "train.log_dir.*absolute path"),
        (SERVED | {"cluster.secret_file": "/etc/shadow"}, "secret_file.*the user sherd"),
    ],
)
def test_a_wrong_path_fails_the_start_with_a_remedy(guest, settings, remedy):
    unit = add_job(guest, "wrong", settings)
    guest.run("cp /srv/train.csv /tmp")
    guest.run(f"systemctl start {unit}", status=1)
    failed = state(guest, unit)
    assert failed["ActiveState"] == "failed" and re.search(remedy, failed["StatusText"])


def test_a_root_on_another_disk_needs_what_the_message_says(guest):
    guest.run("mkdir /mnt/models; mount -t tmpfs none /mnt/models; chown sherd /mnt/models")
    guest.write("/etc/sherd/pserver.env", "SHERD_FLAGS=--root /mnt/models")
    guest.run("systemctl start pserver", status=1)
    guest.wait_for("journalctl -u pserver -n 10", "--root.*ReadWritePaths=")
    drop_in = "/run/systemd/system/pserver.service.d/disk.conf"
    guest.write(drop_in, "[Service]\nReadWritePaths=/mnt/models")
    unit = add_job(guest, "disk", SERVED | {"checkpoint.dir": "disk"})
    guest.run(f"systemctl daemon-reload; systemctl start pserver; systemctl start --wait {unit}")
    assert "step-63" in guest.run("ls /mnt/models/disk")


def test_a_user_scores_a_model_without_its_secret(guest):
    key = "/etc/sherd/sherd.key"
    guest.run(f"(umask 077; openssl rand -hex 32 >{key}; chown sherd {key})")
    guest.write("/etc/sherd/pserver.env", f"SHERD_FLAGS=--secret-file {key}")
    unit = add_job(guest, "ads", SERVED | {"cluster.secret_file": key, "checkpoint.dir": "ads"})
    guest.run(f"systemctl start pserver; systemctl start --wait {unit}; adduser alice sherd")
    predict = "trainer predict --conf /etc/sherd/ads.yaml --input /srv/train.csv"
    assert "cluster.pservers=[]" in guest.run(f"runuser -u alice -- {predict}", status=2)
    local = "--set 'cluster.pservers=[]' --set checkpoint.dir=/var/lib/sherd/ads"
    guest.run(f"runuser -u alice -- {predict} {local} --output /home/alice/scores")
    guest.run(f"{predict} --output /root/scores; cmp /root/scores /home/alice/scores")


def test_a_reboot_saves_resumes_and_waits_for_no_data(guest, report):
    slow = add_job(guest, "slow", {"data.pipe_command": "sleep 3600"})
    endless, finished = add_job(guest, "long", ENDLESS | SERVED), add_job(guest, "short", {})
    guest.run(f"systemctl enable pserver {slow} {endless} {finished}")
    guest.run(f"systemctl start --wait {finished}; systemctl start pserver {endless}")
    guest.wait_for(show(endless), "rows/s")
    guest.reboot()
    guest.wait_for("systemctl list-jobs; systemctl is-system-running", r"\nrunning$")
    assert state(guest, slow)["ActiveState"] == "active"
    (saved,) = checkpoints(guest, "long")
    guest.wait_for(f"journalctl -b -u {endless} -o cat | head -n 20", rf"step.{saved}\b")
    guest.wait_for(f"journalctl -b -u {finished}", "systemctl disable")
    report(f"a reboot saved at step {saved} and resumed, and no stalled data held it up")


def test_the_daily_unit_trains_a_late_day_and_a_removal_ends_everything(guest, report):
    unit = add_job(guest, "daily", {})
    guest.run("""
        cd /usr/share/doc/sherd/conf/systemd
        cp daily.sh /etc/sherd/
        cp trainer@daily.timer /etc/systemd/system/
        install -D -m 644 -t /etc/systemd/system/trainer@daily.service.d daily.conf
        systemctl daemon-reload
        systemctl enable --now trainer@daily.timer pserver""")
    for day in ("2030-01-02", "2030-01-01"):
        guest.run(f"install -Dm644 -t /srv/clicks/{day} /srv/train.csv")
        guest.run(f"systemctl start --wait {unit}")
        assert guest.run("cat /var/lib/sherd/daily.last") == day

    guest.write("/etc/sherd/daily.env", "SHERD_FLAGS=--set train.epochs=1000000")
    guest.run(f"cp -r /srv/clicks/2030-01-0{{1,3}}; systemctl start {unit}")
    guest.wait_for(f"journalctl -u {unit} -n 5", r"epoch \d+/1000000")
    guest.run("dpkg --remove sherd")
    assert checkpoints(guest, "daily/2030-01-03")
    assert not guest.run("systemctl --no-legend list-units 'trainer@*' 'pserver*'")
    assert not re.search("pserver|trainer", guest.run("ls /etc/systemd/system/*.wants"))
    report("the daily unit trained a late day; a removal saved it, and left no unit on")
