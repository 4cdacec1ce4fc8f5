"""Reading the manual's pages, and running the examples in them.

| Block | What `run_examples` does with it |
|---|---|
| any whose first line is `# PATH` | writes it to that file, such as `# .hutch/config.toml` |
| `sh` | runs it; every command must succeed |
| `console` | runs each `$` line, and compares its output with the lines below it |
| `python` | runs it as a script |

In a `console` block, a line of `...` matches any lines, and `...` within a line matches any text.
A command may fail only if `echo $?` follows it.
"""

import os
import re
import shlex
import sys
from pathlib import Path
from typing import NamedTuple

from tests.support.cache import CHECKOUT
from tests.support.commands import HUTCH, run_command

PAGES = sorted([*CHECKOUT.glob("*.md"), *CHECKOUT.glob("docs/*.md")])
CODE_BLOCK = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)

# What differs from one run to the next: dates, durations, sizes, hashes and forwarded ports.
VARYING = re.compile(
    r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d"
    r"|\b[\d.]+ ?(?:ms|s|KB|MB|GB)\b"
    r"|(?<![a-z0-9])[0-9a-f]{7,64}\b"
    r"|(?:(?<=localhost:)|(?<=127\.0\.0\.1:))\d+"
)


class Block(NamedTuple):
    language: str
    text: str

    @property
    def file_name(self):
        found = re.match(r"# (\S+\.\w+)\n", self.text)
        return found and found[1]


class Command(NamedTuple):
    script: str
    expected_output: str | None = None


def code_blocks(markdown):
    return [Block(language, text) for _, language, text in CODE_BLOCK.findall(markdown)]


def prose(markdown):
    return CODE_BLOCK.sub("", markdown)


def commands_in(block):
    if name := block.file_name:
        name, text = shlex.quote(name), shlex.quote(block.text)
        return [Command(f'mkdir -p "$(dirname {name})" && printf %s {text} > {name}')]
    if block.language == "python":
        return [Command(shlex.join([sys.executable, "-c", block.text]))]
    if block.language == "sh":
        return [Command(f"set -e\n{block.text}\nset +e")]
    assert block.language == "console", f"this block cannot be run:\n{block.text}"
    found = re.findall(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", block.text, re.MULTILINE)
    return [Command(script, output) for script, output in found]


def run_examples(markdown, cwd):
    """Run all code blocks in one shell, as a reader would, and check what the page promises."""
    commands = [each for block in code_blocks(markdown) for each in commands_in(block)]
    assert commands, "there is no example"
    # Each command's status is printed between two NUL bytes, and restored for `echo $?`.
    report = "status=$?; printf '\\0%d\\0' $status; (exit $status)"
    script = "exec 2>&1\n" + "".join(f"{each.script}\n{report}\n" for each in commands)
    path = f"{Path(HUTCH).parent}:{os.environ['PATH']}"
    printed = run_command(["bash", "-c", script], cwd=cwd, env={"PATH": path}, check=False).stdout
    parts = printed.split("\0")
    assert len(parts) == 2 * len(commands) + 1, f"the shell stopped early:\n{parts[-1]}"

    followers = [*commands[1:], Command("")]
    for command, follower, output, status in zip(
        commands, followers, parts[:-1:2], parts[1::2], strict=True
    ):
        transcript = f"$ {command.script}\n{output}"
        assert status == "0" or follower.script == "echo $?", f"status {status}:\n{transcript}"
        if command.expected_output is not None:
            assert matches(command.expected_output, output), (
                f"{transcript}\nbut the page shows:\n{command.expected_output}"
            )


def matches(expected, output):
    pattern = "".join(
        r"(?:.*\n)*" if line == "..." else ".*".join(map(re.escape, line.split("..."))) + r"\n"
        for line in normalized_lines(expected)
    )
    return re.fullmatch(pattern, "".join(f"{line}\n" for line in normalized_lines(output)))


def normalized_lines(text):
    return [" ".join(line.split()) for line in VARYING.sub("#", text).splitlines() if line.strip()]
