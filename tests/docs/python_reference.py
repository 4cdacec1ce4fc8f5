"""Generates docs/python-reference.md from the source: `python -m tests.docs.python_reference`."""

import ast
import inspect
import sys
import textwrap
from functools import cache
from itertools import pairwise

import hutch
from hutch import aio, errors
from tests.docs.cli_reference import escape, table
from tests.support.cache import CHECKOUT

PAGE = CHECKOUT / "docs/python-reference.md"
REGENERATE = ".venv/bin/python -m tests.docs.python_reference"
WIDTH = 100

INTRODUCTION = f"""\
<!-- Generated from the docstrings. Do not edit; run: {REGENERATE} -->

# Python reference

These are the public names of `hutch`, `hutch.aio` and `hutch.errors`.
[Python](python.md) explains how to use them."""

AIO = """\
## hutch.aio

`hutch.aio.open` and `hutch.aio.scratch` take the arguments of `hutch.open` and `hutch.scratch`.
`hutch.aio.Project`, `hutch.aio.Environment` and `hutch.aio.Changes` have the methods above,
[awaited](python.md#asyncio). `hutch.aio.Diff` is what `Changes.to` returns."""

# Described elsewhere, at more length.
LINKS = {"Config": "Its fields are the keys in [Configuration](configuration.md)."}


def render():
    parts = [INTRODUCTION]
    for name in sorted(hutch.__all__, key=lambda name: (name[0].isupper(), name)):
        if name != "Error":
            parts += describe(f"hutch.{name}", getattr(hutch, name))
    parts += [AIO, *describe("hutch.aio.call", aio.call), "## hutch.errors"]
    kinds = [each for each in vars(errors).values() if inspect.isclass(each)]
    rows = [
        (f"`{kind.__name__}`", ", ".join(f"`{b.__name__}`" for b in kind.__bases__), summary(kind))
        for kind in kinds
    ]
    return "\n\n".join([*parts, table(("Class", "Is a", "Meaning"), rows)]) + "\n"


def summary(value):
    return escape(ast.get_docstring(definition_of(value)) or "")


def describe(name, value):
    yield f"## {name}"
    if not (inspect.isclass(value) or inspect.isfunction(value)):
        yield "For use in a module. See [Functions](functions.md)."
        return
    node = definition_of(value)
    if inspect.isfunction(value):
        yield from function(name, node)
        return
    yield from paragraphs(ast.get_docstring(node))
    if link := LINKS.get(value.__name__):
        yield link
        return
    attributes, methods = members_of(value)
    if attributes:
        yield table(("Attribute", "Type", "Meaning"), attributes.values())
    for member, method in methods.items():
        if member != "__init__":
            yield f"### {value.__name__}.{member}"
            yield from function(member, method)
        elif value.__name__ not in ("Changes", "Environment", "Toolbox"):  # Made by other calls.
            yield from function(name, method, returns=False)


def members_of(kind):
    attributes, methods = {}, {}
    for each in (each for each in kind.__mro__ if each.__module__.startswith("hutch.")):
        for node, follower in pairwise([*definition_of(each).body, None]):
            match node:
                case ast.AnnAssign(target=ast.Name(name)) if is_public(name):
                    doc = follower.value.value if isinstance(follower, ast.Expr) else ""
                    attributes.setdefault(name, row(name, node.annotation, doc))
                case ast.FunctionDef(name=name) if is_public(name) or name == "__init__":
                    if any("property" in ast.unparse(d) for d in node.decorator_list):
                        doc = ast.get_docstring(node) or ""
                        attributes.setdefault(name, row(name, node.returns, doc))
                    elif name not in attributes:
                        methods.setdefault(name, node)
    return attributes, methods


def is_public(name):
    return not name.startswith("_")


def row(name, annotation, doc):
    return f"`{name}`", f"`{type_text(annotation)}`", escape(doc)


def type_text(node):
    return node.value if isinstance(getattr(node, "value", None), str) else ast.unparse(node)


def function(name, node, *, returns=True):
    given = node.args
    plain = [*given.posonlyargs, *given.args]
    defaults = [None] * (len(plain) - len(given.defaults)) + given.defaults
    words = [
        parameter(each, default)
        for each, default in zip(plain, defaults, strict=True)
        if each.arg not in ("self", "cls")
    ]
    if given.vararg or given.kwonlyargs:
        words.append("*" + (parameter(given.vararg) if given.vararg else ""))
    words += map(parameter, given.kwonlyargs, given.kw_defaults)
    if given.kwarg:
        words.append("**" + parameter(given.kwarg))
    result = f" -> {type_text(node.returns)}" if returns and node.returns else ""
    line = f"{name}({', '.join(words)}){result}"
    if len(line) > WIDTH:
        line = f"{name}(\n" + "".join(f"    {word},\n" for word in words) + f"){result}"
    yield f"```\n{line}\n```"
    yield from paragraphs(ast.get_docstring(node))


def parameter(argument, default=None):
    text = argument.arg + (f": {type_text(argument.annotation)}" if argument.annotation else "")
    return f"{text} = {ast.unparse(default)}" if default else text


def paragraphs(text):
    for each in filter(None, (text or "").split("\n\n")):
        yield textwrap.fill(escape(each), WIDTH, break_on_hyphens=False)


def definition_of(value):
    """The last one, which follows any overloads."""
    body = source_of(value.__module__).body
    return [node for node in body if getattr(node, "name", None) == value.__name__][-1]


@cache
def source_of(module):
    return ast.parse(inspect.getsource(sys.modules[module]))


if __name__ == "__main__":
    PAGE.write_text(render())
