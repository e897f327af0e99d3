"""The seeds of the costly tests on real data. The docs' figures are means of three."""

import os

QUALITY_SEEDS = range(1, 1 + int(os.environ.get("SHERD_QUALITY_SEEDS", 1)))
