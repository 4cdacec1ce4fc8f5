"""Runs the `main` of each module here, or of those that are named."""

import argparse
import os
import pkgutil
import platform
import sys
import traceback
from importlib import import_module

import benchmarks
from benchmarks import harness

NAMES = [
    module.name
    for module in pkgutil.iter_modules(benchmarks.__path__)
    if module.name != "harness" and not module.name.startswith("_")
]


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=benchmarks.__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(NAMES))
    parser.add_argument("--small", action="store_true", help="tiny sizes, to see that they run")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(NAMES):
        parser.error(f"no benchmark {', '.join(sorted(unknown))}; there are {', '.join(NAMES)}")
    harness.SMALL = arguments.small

    print(f"{platform.platform()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    broken = []
    for name in arguments.names or NAMES:
        print(f"\n## {name}", flush=True)
        try:
            import_module(f"benchmarks.{name}").main()
        except Exception:
            traceback.print_exc()
            broken.append(name)

    missed = [title for title, met in harness.verdicts if not met]
    print(f"\n{len(harness.verdicts) - len(missed)} of {len(harness.verdicts)} targets met")
    for title in missed:
        print(f"MISSED: {title}")
    if broken:
        sys.exit(f"did not run: {', '.join(broken)}")


if __name__ == "__main__":
    main()
