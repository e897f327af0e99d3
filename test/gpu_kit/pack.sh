#!/usr/bin/env bash
# Packs the GPU kit: test/gpu_kit/pack.sh BUILD KIT PROGRAM...
#
# The kit is `run` and one archive. That has the programs, which are named from BUILD, the libraries
# that they link, the tests, and pytest. The C and C++ runtimes and NVIDIA's libraries are left to
# the machine with the GPUs, since its driver is built against its own.
set -euo pipefail
cd "$(dirname "$0")/../.."
build=$1 kit=$2
shift 2

tree=$(mktemp -d)
trap 'rm -rf "$tree"' EXIT
mkdir "$tree/lib" "$tree/python"

theirs='^(libc|libm|libdl|librt|libpthread|libgcc_s|libstdc\+\+|libcublas|libcublasLt)\.so'
for program; do
    copy=$tree/build/$program
    install -D --strip "$build/$program" "$copy"
    # Unlike LD_LIBRARY_PATH, an RPATH keeps these libraries from Python and PyTorch.
    if [[ $program != *.so ]]; then
        patchelf --force-rpath --set-rpath \
            "\$ORIGIN/$(realpath --relative-to="$(dirname "$copy")" "$tree/lib")" "$copy"
    fi
    ldd "$build/$program" | while read -r name arrow path _; do
        [[ $arrow != '=>' || $name =~ $theirs ]] || cp "$path" "$tree/lib/$name"
    done
done
# A library's own RUNPATH would hide the program's RPATH from it.
for library in "$tree"/lib/*; do
    patchelf --remove-rpath "$library"
done

cp --parents pyproject.toml test/conftest.py test/cluster/harness/*.py \
    test/cluster/test_gpu{,_presets,_saves}.py test/oracle/checkpoint_reader.py \
    test/bench/{gpu,harness}.py test/bench/peers/{peer,stock_pytorch}.py test/tools/clicks.yaml \
    "$tree"

# These are plain Python, so they suit any release of it from 3.11 on.
"${SHERD_PYTHON:-.venv/bin/python}" - "$tree/python" <<'END'
import importlib.metadata, pathlib, shutil, sys

for name in "pytest pytest-xdist execnet iniconfig packaging pluggy pygments".split():
    for file in importlib.metadata.files(name):
        if file.suffix != ".pyc" and ".." not in file.parts:
            copy = pathlib.Path(sys.argv[1], file)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file.locate(), copy)
END

mkdir -p "$kit"
tar -czf "$kit/kit.tar.gz" --owner=0 --group=0 -C "$tree" .
install test/gpu_kit/run.py "$kit/run"
echo "$kit has $(du -sm "$kit" | cut -f1) MB. Copy it to the machine with GPUs, and start its run."
[[ -e $tree/build/libsherd_cuda.so ]] || echo "It has no CUDA library, so it can run only --emulated."
