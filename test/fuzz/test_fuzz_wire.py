"""A short seeded run of each target of fuzz_wire.c."""

import subprocess

import pytest
from harness import BUILD, PATIENCE_S
from harness.wire import Type


def accepted(target, cases, folder):
    command = [BUILD / "test" / "fuzz_wire", target, "0", str(cases), folder]
    result = subprocess.run(command, capture_output=True, errors="replace", timeout=PATIENCE_S)
    assert result.returncode == 0, result.stderr
    return [int(count) for count in result.stdout.split()]


@pytest.mark.parametrize("target, cases", [("frames", 20_000), ("tls", 30)])
def test_a_damaged_stream_is_read_or_refused(target, cases, tmp_path):
    [count] = accepted(target, cases, tmp_path)
    assert cases / 10 < count < cases, "the damage must be light, but real"


def test_damaged_requests_are_served_or_refused(tmp_path):
    counts = accepted("requests", 200, tmp_path)
    never = [kind for kind in Type if counts[kind] == 0]
    assert never == [Type.REPLY, Type.HEARTBEAT], "the fuzzer must get past the checks"
