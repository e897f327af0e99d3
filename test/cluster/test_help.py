"""Each command's --help, and the man pages and the completion that are made from it."""

import re
import shlex
import subprocess

import pytest
from harness import BUILD, REPOSITORY

COMPLETE = 'source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _sherd "$1" "${@: -1}" '
COMPLETE += '"${@: -2:1}"; echo "${COMPREPLY[@]}"'


def output(*command, **options):
    return subprocess.run(command, check=True, capture_output=True, text=True, **options)


def section(page, heading):
    return re.search(rf"^{heading}:\n(.*?)(\n\n|\Z)", page, re.M | re.S)[1]


def entries(page, heading):
    return re.findall(r"^  (\S+)", section(page, heading), re.M)


def helps(program):
    commands = entries(output(BUILD / program, "--help").stdout, "Commands")
    return {name: output(BUILD / program, name, "--help").stdout for name in commands}


def offered(program, *words):
    script = REPOSITORY / "packaging/completion.bash"
    return output("bash", "-c", COMPLETE, script, BUILD / program, *words).stdout.split()


def test_the_help_lists_every_command_of_the_trainer():
    declared = re.findall(
        r"command_(\w+)\(", (REPOSITORY / "trainer/cli/subcommands.h").read_text()
    )
    assert sorted(helps("trainer")) == sorted(declared)


@pytest.mark.parametrize("program", ["trainer", "pserver"])
def test_each_command_has_its_own_help_and_completion(program):
    pages = helps(program)
    assert offered(program, "") == list(pages)
    assert offered(program, "-") == offered(program, next(iter(pages)), "-")
    for name, page in pages.items():
        assert re.match(rf"usage: {program} \[?{name}\b", page)
        assert max(map(len, page.splitlines())) <= 80
        flags = entries(page, "Options")
        assert offered(program, name, "-") == [*flags, "--help", "--version"]
        assert set(re.findall(r"--[a-z-]+", page)) == set(flags)
        assert entries(page, "Examples")[0] == program


@pytest.mark.parametrize("program", ["trainer", "pserver"])
def test_the_man_page_has_the_words_of_every_help(program):
    source = output(REPOSITORY / "packaging/man.sh", BUILD / program, "/usr").stdout
    shown = output("groff", "-man", "-ww", "-Tascii", "-P-cbou", "-rLL=999n", input=source)
    assert shown.stderr == "" and "@" not in shown.stdout
    for page in helps(program).values():
        assert " ".join(page.split()[1:]) in " ".join(shown.stdout.split())


def test_the_examples_of_the_commands_that_end_by_themselves_run(cluster):
    for name, count in [("clicks.csv", 600), ("new.csv", 5)]:
        rows = [f"{row % 2},u{row % 7},i{row % 4},d{row % 3}\n" for row in range(count)]
        (cluster.dir / name).write_text("label,user,item,device\n" + "".join(rows))
    job = "data: {train: clicks.csv, eval_fraction: 0.1}\ncheckpoint: {dir: out}\n"
    (cluster.dir / "job.yaml").write_text(job)
    for name, page in helps("trainer").items():
        for line in [] if name in ("serve", "resize") else section(page, "Examples").splitlines():
            cluster.run(*shlex.split(line.partition(">")[0]))
    assert (cluster.dir / "model.onnx").exists()


def test_a_flag_of_another_command_is_refused(cluster):
    refusal = cluster.run("trainer", "check", "--conf", "job.yaml", "--rank", 1, status=2)
    assert "no flag --rank" in refusal.stderr


def test_a_wrong_command_line_points_to_the_right_command(cluster):
    assert "did you mean 'predict'?" in cluster.run("trainer", "predcit", status=2).stderr
    refusal = cluster.run("trainer", "serve", "out", "--conf", "job.yaml", status=2)
    assert "see trainer serve --help" in refusal.stderr


def test_the_server_runs_under_its_command_name_too(cluster):
    server = cluster.start("pserver", "run", "--listen", "127.0.0.1:0")
    server.wait_for(lambda: "listening on" in server.stdout, "its port to open")
