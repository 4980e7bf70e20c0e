"""Print the table of each benchmark that is named, or of all."""

import importlib
import pkgutil
import sys

import benchmarks
from benchmarks.measure import Row

if __name__ == "__main__":
    for name in sys.argv[1:] or [module.name for module in pkgutil.iter_modules(benchmarks.__path__)]:
        if run := getattr(importlib.import_module(f"benchmarks.{name}"), "run", None):
            print(f"\n## {name}\n\n{Row.HEADER}", flush=True)
            for row in run():
                print(row, flush=True)
