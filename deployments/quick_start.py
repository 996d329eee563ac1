"""Settings for a process of our own, much of whose time goes to importing libraries and taking them apart again.

`python -m nightschool.deployments.quick_start MODULE ARGUMENT...` runs a module with them.
"""

import atexit
import gc
import os
import runpy
import sys


def prepare() -> None:
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Its threads spin when numpy is imported.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")  # Looking for them reads every installed package.


if __name__ == "__main__":
    prepare()
    del sys.argv[0]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
