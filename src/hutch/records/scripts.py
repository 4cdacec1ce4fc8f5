"""Splitting shell scripts into commands, as far as that can be done without running them."""

import posixpath
import re
import shlex
from collections.abc import Sequence

_PIECE = re.compile(r"""'[^']*'|"(?:\\.|[^"\\])*"|\\.|&&|\|\||<<|[<>]&|&>|\$\(|.""", re.DOTALL)
_SEPARATORS = ("&&", ";", "\n")
_COMPLEX_SYNTAX = ("||", "<<", "$(", "(", "`", "&", "'", '"', "#")
_COMPOUND = re.compile(r"(pushd|trap|eval|exec|if|for|while|until|case|\{)(\s|$)|\w+=\S*$")
_PREFIX = re.compile(r"sudo|env|time|nice|\w+=.*", re.DOTALL)


def script_of(argv: list[str]) -> str | None:
    return argv[2] if len(argv) == 3 and argv[1] == "-c" and argv[0].endswith("sh") else None


def split_script(script: str) -> list[str]:
    """The commands of a script, if they simply follow one another; else the whole script."""
    parts = [""]
    for piece in _PIECE.findall(script):
        if piece in _COMPLEX_SYNTAX:
            return [script.strip()]
        if piece in _SEPARATORS:
            parts.append("")
        elif piece != "\\\n":
            parts[-1] += piece
    commands = [part.strip() for part in parts if part.strip()]
    if any(_COMPOUND.match(each) or each.endswith("|") for each in commands):
        return [script.strip()]
    return commands


def simple_commands(script: str) -> list[list[str]]:
    """The words of each simple command in a script, without redirections and prefixes."""
    lexer = shlex.shlex(script.replace("\\\n", ""), posix=True, punctuation_chars="();<>|&\n`")
    lexer.whitespace = " \t\r"
    lexer.whitespace_split = True
    lexer.commenters = ""
    found: list[list[str]] = [[]]
    try:
        for word in lexer:
            if word.strip(lexer.punctuation_chars) or not word:
                found[-1].append(word)
            elif "<" in word or ">" in word:
                if found[-1] and found[-1][-1] in ("1", "2"):
                    found[-1].pop()
                next(lexer, None)
            else:
                found.append([])
    except ValueError:
        return [[script]]
    return [words for each in found if (words := normalized_command(each))]


def normalized_command(argv: Sequence[str]) -> list[str]:
    """`sudo X=1 /usr/bin/python3 -m pip install` is `pip install`."""
    words = list(argv)
    while words and _PREFIX.fullmatch(words[0]):
        del words[0]
    if not words:
        return []
    program = posixpath.basename(words[0])
    if re.fullmatch(r"python[\d.]*", program) and words[1:2] == ["-m"] and len(words) > 2:
        return words[2:]
    if program == "uv" and words[1:2] == ["pip"]:
        return words[1:]
    return [re.sub(r"^(pip|python)[\d.]+$", r"\1", program), *words[1:]]
