"""sherd.torch.EmbeddingBag, embedded, beside nn.EmbeddingBag. peers/embedding_bag.py trains."""

import json
import os
import subprocess
from statistics import median

import harness
from peer_scripts import VARIABLES, installed

ROWS = 200_000
RATIO_TARGET = 1


def run(folder, options):
    try:
        python = installed("pytorch", "bin/python")
    except harness.CannotRun as cause:
        print(f"Not run: {cause}")
        return
    harness.make_job(folder, options.rows or ROWS, eval_rows=1)
    command = [python, "-m", "peers.embedding_bag", folder, str(options.repeats)]
    paths = f"{VARIABLES['PYTHONPATH']}:{harness.ROOT / 'python'}"
    output = subprocess.check_output(command, env=os.environ | VARIABLES | {"PYTHONPATH": paths})
    for case in map(json.loads, output.splitlines()):
        ratios = [
            ours / theirs for ours, theirs in zip(case["sherd"], case["PyTorch"], strict=True)
        ]
        print(f"{case['case']}, PyTorch {case['version']}")
        for side in "PyTorch", "sherd":
            print(f"  {side:<22}{harness.spread(case[side], ',.0f')} rows/s")
        met = median(ratios) >= RATIO_TARGET
        harness.print_target("ratio", harness.spread(ratios, ".2f"), RATIO_TARGET, met)
