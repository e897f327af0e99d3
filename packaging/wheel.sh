#!/usr/bin/env bash
# Builds the Python package into the folder $1, as a wheel that carries the libraries that it needs.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/deps build arrow wheel
PATH=$PWD/.tools/wheel/bin:$PATH
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
pip wheel --quiet --disable-pip-version-check --no-deps --no-build-isolation --wheel-dir "$scratch" .
# CUDA's libraries belong to the machine that has the GPUs.
auditwheel repair --exclude 'libcublas*' --exclude 'libnccl*' --wheel-dir "$scratch/repaired" \
    "$scratch"/*.whl
python packaging/wheel_licenses.py "$scratch"/repaired/*.whl "$1"
