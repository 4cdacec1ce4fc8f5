"""`python -m tests.support.page_checks` lints the review page. `--write` also formats it."""

import os
import subprocess
import sys

from tests.support.cache import CHECKOUT
from tests.support.tools import tool, tool_folder

PAGE = "src/hutch/review/page"

scripts = sorted(str(each) for each in (CHECKOUT / PAGE).glob("*.js"))
types = ("--checkJs", "--strict", "--noEmit", "--target", "es2024", "--module", "es2022")
commands = [
    [
        tool("prettier"),
        "--print-width=100",
        "--log-level=warn",
        *(sys.argv[1:] or ["--check"]),
        PAGE,
    ],
    [tool("tsc"), *types, "--lib", "es2024,dom", *scripts],
    [tool("eslint"), "--config", "tests/support/eslint.config.mjs", PAGE],
]
variables = {**os.environ, "ESLINT_RULES": str(tool_folder("eslint-rules"))}
sys.exit(
    max(subprocess.run(each, cwd=CHECKOUT, env=variables).returncode != 0 for each in commands)
)
