"""Runs the benchmarks that are named, or else all of them."""

import importlib
import os
import platform
import sys

ALL = ["submit", "queue", "recovery", "replay", "limits", "web", "rest", "soak"]

if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    print(f"Python {platform.python_version()}, {os.cpu_count()} cores")
    for name in sys.argv[1:] or ALL:
        if name not in ALL:
            sys.exit(f"Choose from: {' '.join(ALL)}")
        print(f"\n## {name} (load {os.getloadavg()[0]:.1f})")
        importlib.import_module(f"integration.bench.{name}").main()
