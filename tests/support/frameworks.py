"""The frameworks that Hutch has adapters for, with Hutch's wheel, outside the checkout.

They stay out of .venv: Harbor needs a newer Python than Hutch, and langchain-tests brings plugins
that would load into every test. `python -m tests.support.frameworks` type-checks the adapters.
"""

import hashlib
import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

from tests.support import cache, installs, tools
from tests.support.cache import CHECKOUT, cached

PINS = CHECKOUT / "tests/adapters/frameworks.txt"
SUITES = CHECKOUT / "tests/adapters/suites"
LOOPBACK_ONLY = Path(__file__).with_name("loopback_only.py")
SITE_PACKAGES = "lib/python3.12/site-packages"
COLLECT_LESS_OFTEN = "import atexit, gc; gc.set_threshold(50_000, 20); atexit.register(gc.freeze)"
"""Importing a framework otherwise spends a quarter of its time looking for garbage."""

NO_TELEMETRY = {
    "HARBOR_TELEMETRY": "0",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
}


def packages():
    """A virtual environment with the pinned packages, and without Hutch."""

    def make(path):
        _uv("venv", "--python", tools.tool("python"), path)
        _uv("pip", "install", "--python", path, "--no-deps", "--requirements", PINS)

    return cached(f"frameworks-{_digest(PINS.read_bytes())}", make)


def python():
    """The Python that has those packages and Hutch's wheel."""
    shared, wheel = packages(), installs.wheel()
    at_start = f"{shared / SITE_PACKAGES}\n{COLLECT_LESS_OFTEN}\n"

    def make(path):
        _uv("venv", "--python", tools.tool("python"), path)
        _uv("pip", "install", "--python", path, "--no-deps", wheel)
        (path / SITE_PACKAGES / "frameworks.pth").write_text(at_start)
        shutil.copy(LOOPBACK_ONLY, path / SITE_PACKAGES / "sitecustomize.py")

    name = _digest(at_start.encode() + bytes(wheel) + LOOPBACK_ONLY.read_bytes())
    return cached(f"frameworks-hutch-{name}", make) / "bin/python"


def variables(cwd):
    """The test's own variables, with no keys, and with a home in `cwd` for what frameworks keep."""
    dropped = re.compile(r"PYTEST_.*|PYTHON.*|XDG_(CACHE|DATA)_HOME|.*_(API_KEY|TOKEN)")
    kept = {name: value for name, value in os.environ.items() if not dropped.fullmatch(name)}
    home = Path(cwd, ".home")
    home.mkdir(exist_ok=True)
    return {
        **kept,
        **NO_TELEMETRY,
        "HOME": str(home),
        "HUTCH_TEST_CACHE": str(cache.cache_folder()),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PYTHONPATH": str(CHECKOUT),  # For `tests.support`. The source is one folder further down.
    }


def run(*args, cwd, env=None):
    """The output of that Python, given `args`."""
    return cache.run(python(), *args, cwd=cwd, env={**variables(cwd), **(env or {})})


def run_suite(name, *args, cwd, env=None):
    """Run a file of tests/adapters/suites with that Python, and count each outcome."""
    output = run(
        *("-m", "pytest", "--quiet", "--tb=short", "--import-mode=importlib", "--noconftest"),
        *("-c", os.devnull, "--rootdir", CHECKOUT, "-p", "no:cacheprovider"),
        *("--basetemp", Path(cwd, "suite"), SUITES / name, *args),
        cwd=cwd,
        env=env,
    )
    counts = re.findall(r"(\d+) (passed|skipped|xfailed|xpassed)", output.splitlines()[-1])
    return Counter({outcome: int(count) for count, outcome in counts})


def _uv(*args):
    # uv's cache is beside the virtual environments, so it links files instead of copying them.
    options = ("--quiet", "--no-config", "--cache-dir", cache.cache_folder() / "uv")
    cache.run(sys.executable, "-m", "uv", *options, *args, umask=0o022)


def _digest(data):
    return hashlib.sha256(data).hexdigest()[:12]


if __name__ == "__main__":
    sys.exit(
        subprocess.call(
            [
                *(sys.executable, "-m", "mypy", "--config-file", "tests/adapters/mypy.toml"),
                *("--python-executable", packages() / "bin/python"),
                *sorted(CHECKOUT.glob("src/hutch/adapters/**/*.py")),
            ],
            cwd=CHECKOUT,
        )
    )
