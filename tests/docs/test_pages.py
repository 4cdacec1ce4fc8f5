"""What the manual refers to exists: pages, headings, commands and flags."""

import re
import shlex

import click
import pytest

from hutch.cli.main import hutch
from tests.docs import cli_reference, python_reference
from tests.docs.pages import PAGES, code_blocks, commands_in, prose
from tests.support.cache import CHECKOUT

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def test_the_command_line_reference_is_up_to_date():
    assert cli_reference.PAGE.read_text() == cli_reference.render(), (
        f"docs/cli.md is stale. Regenerate it: {cli_reference.REGENERATE}"
    )


def test_the_python_reference_is_up_to_date():
    assert python_reference.PAGE.read_text() == python_reference.render(), (
        f"docs/python-reference.md is stale. Regenerate it: {python_reference.REGENERATE}"
    )


def links(page):
    return re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page.read_text()))


def anchors(page):
    """The anchors that GitHub and GitLab give to the page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}


@each_page
def test_links_resolve(page):
    broken = []
    for path, anchor in links(page):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{path}#{anchor}")

    assert broken == []


def test_the_readme_links_every_page():
    linked = {CHECKOUT / path for path, _ in links(CHECKOUT / "README.md")}

    assert set(PAGES) - linked == {CHECKOUT / "README.md"}


def hutch_calls(markdown):
    """The arguments of each call of `hutch`, in code blocks and in code spans."""
    scripts = re.findall(r"(?<!Usage: )`(hutch\s[^`]*)`", prose(markdown))
    scripts = [" ".join(each.split()) for each in scripts]
    for block in code_blocks(markdown):
        if block.language == "console":
            scripts += [each.script for each in commands_in(block)]
        elif block.language == "sh" or block.text.startswith("hutch "):
            scripts.append(block.text)
    for line in "\n".join(scripts).replace("\\\n", " ").splitlines():
        if "hutch " not in line:
            continue
        words = shlex.shlex(line, posix=True, punctuation_chars=True)
        words.whitespace_split = True
        calls = [[]]
        for word in words:
            if word in ("(", ")", "|", "||", "&&", ";"):
                calls.append([])
            else:
                calls[-1].append(word)
        yield from (call[1:] for call in calls if call[:1] == ["hutch"])


def unknown_word(arguments):
    """The first subcommand or flag in a call that Hutch does not have."""
    context = click.Context(hutch, **hutch.context_settings)
    for word in arguments:
        command = context.command
        if word == "--":
            break
        if re.match(r"\[?--?[a-z]", word):
            flags = {
                flag
                for each in command.get_params(context)
                for flag in each.opts + each.secondary_opts
            }
            if word.strip("[]").partition("=")[0] not in flags:
                return word
        elif isinstance(command, click.Group) and word.islower():
            if (found := command.get_command(context, word)) is None:
                return word
            context = click.Context(found, parent=context)
    return None


@each_page
def test_commands_and_flags_exist(page):
    calls = hutch_calls(page.read_text())

    assert [(call, word) for call in calls if (word := unknown_word(call))] == []


def test_a_wrong_command_or_flag_is_noticed():
    markdown = (
        "Run `hutch network\nlook`.\n"
        "```sh\nid=$(hutch create --nmae a) && hutch exec $id -- ls --all  # hutch nothing\n```\n"
        "```console\n$ hutch marge a\nhutch says no\n```\n"
    )

    assert list(map(unknown_word, hutch_calls(markdown))) == ["look", "--nmae", None, "marge"]
