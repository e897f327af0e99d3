"""The manual: its links lead somewhere, and its tutorial, guides and README run as written."""

import os
import re
import sys
from pathlib import Path

import pytest
from harness import BUILD, REPOSITORY

PAGES = [*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/**/*.md")]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```\n", re.M | re.S)
MARK = "END_OF_COMMANDS"
# A job that the page means to kill may have ended by then.
PREAMBLE = """
set -e -o pipefail
trap 'builtin kill -KILL $(jobs -p) 2>/dev/null || true' EXIT
kill() { builtin kill "$@" || true; }
"""


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def is_broken(folder, link, page=None):
    name, _, anchor = link.partition("#")
    target = folder / name if name else page
    return not target.exists() or (anchor != "" and anchor not in anchors(target))


def links(page):
    prose = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", page.read_text()))
    return re.findall(r"\]\(([^):]+)\)", prose)


def test_every_link_leads_to_a_file_and_a_heading():
    found = [(page, link) for page in PAGES for link in links(page)]
    assert len(found) > 100
    assert [(page.name, link) for page, link in found if is_broken(page.parent, link, page)] == []


def test_every_page_that_the_source_names_exists():
    broken = []
    for folder in [
        "common",
        "conf",
        "examples",
        "packaging",
        "scripts",
        "server",
        "trainer",
        "test",
    ]:
        for path in filter(Path.is_file, (REPOSITORY / folder).rglob("*")):
            text = "" if path.suffix == ".pyc" else path.read_text(errors="replace")
            named = re.findall(r"\bdocs/[\w/-]+\.md(?:#[\w-]+)?", text)
            broken += [(path.name, link) for link in named if is_broken(REPOSITORY, link)]
    assert broken == []


def test_some_page_links_to_each_page():
    linked = {(page.parent / x.partition("#")[0]).resolve() for page in PAGES for x in links(page)}
    assert set(PAGES) - linked <= {REPOSITORY / "README.md"}


def as_script(text):
    """Runs each `sh` block, and saves each YAML or Python block as its first line names it."""
    script = PREAMBLE
    for language, code in BLOCK.findall(text):
        if language == "sh":
            script += f"{code}echo {MARK} >&2\n"
        elif language != "text":
            name = re.match(r"# (\S+)\n", code)[1]
            script += f"cat >{name} <<'END_OF_BLOCK'\n{code}END_OF_BLOCK\n"
    return script


def follow(cluster, text):
    """Follows the text in a stand-in for the repository, on ports of its own. Returns stdout."""
    (cluster.dir / "build").symlink_to(BUILD)
    (cluster.dir / "examples").symlink_to(REPOSITORY / "examples")
    script = as_script(text)
    for address in set(re.findall(r"127\.0\.0\.1:6\d{3}\b", script)):
        script = re.sub(re.escape(address) + r"\b", cluster.reserve_address(), script)
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    env = {"PATH": path, "PYTHONPATH": str(REPOSITORY / "python"), "no_proxy": "127.0.0.1"}
    shell = cluster.start("/bin/bash", "-c", script, env=env | {"OMP_NUM_THREADS": "1"})
    for done in range(script.count(MARK)):
        shell.wait_for(lambda done=done: shell.stderr.count(MARK) > done, f"block {done + 1}")
    return shell.wait().stdout


def page(name):
    return (REPOSITORY / name).read_text()


def measures(output, name):
    return [float(value) for value in re.findall(rf"^eval: .*?{name} ([\d.]+)", output, re.M)]


@pytest.mark.slow
def test_the_readme(cluster):
    output = follow(cluster, page("README.md").partition("scripts/test ")[2].partition("```\n")[2])
    shown = measures(page("README.md"), "AUC")
    assert measures(output, "AUC")[0] == pytest.approx(shown[0], abs=0.005)


@pytest.mark.slow
def test_the_tutorial(cluster):
    text = page("docs/tutorial.md")
    output = follow(cluster, text)
    assert "exit status 2" in output and output.count("The scores are the same.") == 2
    (auc,) = set(measures(output, "AUC"))
    assert auc == pytest.approx(measures(text, "AUC")[0], abs=0.005)
    assert re.search(r'\{"scores":\[0\.\d+\],"step":\d+\}', output)


@pytest.mark.slow
def test_the_guide_to_histories(cluster):
    mean, attention, _ = measures(follow(cluster, page("docs/guides/histories.md")), "AUC")
    assert attention > mean + 0.05


@pytest.mark.slow
def test_the_guide_to_retrieval(cluster):
    pytest.importorskip("faiss")
    output = follow(cluster, page("docs/guides/retrieval.md"))
    assert measures(output, "recall@10")[0] > 0.7
    found = output.partition("next:")[2].split()
    assert len(set(found) & {"46", "47", "48", "49", "50"}) >= 4


@pytest.mark.slow
def test_the_guide_to_continuous_training(cluster):
    output = follow(cluster, page("docs/guides/continuous.md"))
    before, after = map(int, re.findall(r'"step":(\d+)', output))
    assert 0 < before < after


@pytest.mark.slow
def test_the_guide_to_pytorch(cluster):
    pytest.importorskip("torch")
    output = follow(cluster, page("docs/guides/pytorch.md"))
    assert output.count("1000 rows, accuracy 1.000") == 2
