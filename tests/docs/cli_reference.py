"""Generates docs/cli.md from the click commands: `python -m tests.docs.cli_reference`."""

import inspect
import re
import textwrap

import click

from hutch.cli.main import ALIASES, SECTIONS, hutch
from tests.support.cache import CHECKOUT

PAGE = CHECKOUT / "docs/cli.md"
REGENERATE = ".venv/bin/python -m tests.docs.cli_reference"

INTRODUCTION = f"""\
<!-- Generated from the help texts. Do not edit; run: {REGENERATE} -->

# Command-line reference

Look up a command and its options here, or ask for the same text with `--help`:

```sh
hutch merge --help
```

`ENV` is an environment's id, or a prefix of it. `ENV@N` is that environment as it was after step N.
"""


def render():
    root = click.Context(hutch, info_name="hutch")
    index = [
        (section, ", ".join(f"[{name}](#hutch-{name})" for name in names.split()))
        for section, names in SECTIONS.items()
    ]
    parts = [INTRODUCTION.strip(), table(("Group", "Commands"), index)]
    for section, names in SECTIONS.items():
        parts.append(f"## {section}")
        for name in names.split():
            parts += describe(subcommand(root, name))
    return "\n\n".join(parts) + "\n"


def subcommand(parent, name):
    return click.Context(parent.command.get_command(parent, name), info_name=name, parent=parent)


def describe(context):
    """The Markdown paragraphs about a command and all of its subcommands."""
    command = context.command
    is_nested = context.parent.parent is not None
    yield f"{'####' if is_nested else '###'} {context.command_path}"
    yield f"Usage: `{' '.join([context.command_path, *command.collect_usage_pieces(context)])}`"
    yield from help_paragraphs(command.help or "")
    for alias, name in ALIASES.items():
        if context.command_path == f"hutch {name}":
            yield f"Alias: `hutch {alias}`"
    options = [each for each in command.params if isinstance(each, click.Option)]
    records = filter(None, (each.get_help_record(context) for each in options))
    if rows := [(f"`{flags}`", escape(text)) for flags, text in records]:
        yield table(("Option", "Description"), rows)
    if isinstance(command, click.Group):
        for name in command.list_commands(context):
            yield from describe(subcommand(context, name))


def help_paragraphs(text):
    for paragraph in inspect.cleandoc(text).split("\n\n"):
        first_line, _, rest = paragraph.partition("\n")
        if first_line.strip() == "\b":  # click's mark for a paragraph that must not be rewrapped.
            yield f"```\n{textwrap.dedent(rest)}\n```"
        else:
            yield textwrap.fill(escape(paragraph), 100, break_on_hyphens=False)


def escape(text):
    """Plain text as Markdown, on one line. Code spans are kept as they are."""
    text = " ".join(text.split())
    return re.sub(r"(`[^`]*`)|([*<])", lambda found: found[1] or f"\\{found[2]}", text)


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(
        "| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines
    )


if __name__ == "__main__":
    PAGE.write_text(render())
