"""Prefect flows: the order of steps, their parameters and their artifacts."""

import os

# Before numpy is imported. On matrices as small as ours, its threads spend more time waiting than the work takes.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
