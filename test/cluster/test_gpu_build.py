"""`make` beside CUDA toolkits that it cannot use."""

import subprocess

import pytest
from harness import REPOSITORY


@pytest.mark.parametrize(("version", "builds"), [(11070, False), (11080, True)])
def test_the_library_is_left_out_before_cuda_11_8(tmp_path, version, builds):
    (tmp_path / "include").mkdir()
    (tmp_path / "include/cuda_runtime_api.h").write_text(f"#define CUDART_VERSION {version}\n")
    for name in "cublas_v2.h", "nccl.h":
        (tmp_path / "include" / name).touch()
    settings = ["NVCC=true", f"CUDA_ROOT={tmp_path}", f"BUILD={tmp_path}/build"]
    plan = subprocess.check_output(["make", "-nC", REPOSITORY, "cuda", *settings], text=True)
    assert ("-lcublas" in plan) == builds
    assert ("it needs CUDA 11.8 or later" in plan) != builds
