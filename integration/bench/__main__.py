"""Runs the benchmarks that are named, or all but the soak."""

import importlib
import os
import platform
import sys

USUAL = ["submit", "queue", "recovery", "replay", "limits", "web", "rest"]

if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    print(f"Python {platform.python_version()}, {os.cpu_count()} cores")
    for name in sys.argv[1:] or USUAL:
        if name not in [*USUAL, "soak"]:
            sys.exit(f"Choose from: {' '.join(USUAL)} soak")
        print(f"\n## {name} (load {os.getloadavg()[0]:.1f})")
        importlib.import_module(f"integration.bench.{name}").main()
