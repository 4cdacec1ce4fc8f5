"""Environment ids: making, checking and finding them."""

import random
import re
from collections.abc import Collection

from hutch.errors import InvalidInput, NotFound

_VALID = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,62}")

_ADJECTIVES = """amber bold brave brisk calm clever cosy crisp daring deft eager early fair fancy
fleet fond gentle glad golden grand happy hardy hazel honest humble jolly keen kind lively loyal
lucky mellow merry mild modest neat nimble noble patient plucky polite proud quick quiet rapid
ready rosy sharp shiny silver sleek smart snug steady sunny swift tidy upbeat vivid warm wise
witty young zesty"""
_ANIMALS = """alpaca badger beaver bison camel coyote crane deer dingo dove eagle egret falcon
ferret finch fox gecko goat goose hare hedgehog heron ibex ibis jackal jay kestrel koala lark lemur
llama lynx magpie marmot marten mole moose newt ocelot orca otter owl panda pika plover puffin
quail rabbit raven robin seal shrew sparrow stoat swan tapir tern toad vole walrus weasel wombat
wren yak"""


def fresh_name(taken: Collection[str]) -> str:
    name = f"{random.choice(_ADJECTIVES.split())}-{random.choice(_ANIMALS.split())}"
    while name in taken:
        name += str(random.randrange(10))
    return name


def check_name(name: str, what: str = "an environment") -> str:
    """A valid name is safe as a file name, a git ref and an argument."""
    if not _VALID.fullmatch(name) or name == "HEAD":
        raise InvalidInput(
            f"{name!r} cannot name {what}",
            hint="Use up to 63 letters, digits, `-` and `_`, starting with a letter or a digit.",
        )
    return name


def pick_name(wanted: str, names: Collection[str]) -> str:
    """The name that `wanted` is, or is the only prefix of."""
    if not isinstance(wanted, str):
        raise InvalidInput(f"an environment's id is text, not {type(wanted).__name__}")
    if wanted in names:
        return wanted
    matches = sorted(name for name in names if wanted and name.startswith(wanted))
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise InvalidInput(
            f"{wanted!r} fits several environments: {', '.join(matches)}",
            hint="Give more of the id.",
        )
    if "@" in wanted:
        raise InvalidInput(
            f"{wanted!r} names a step, and this needs an environment",
            hint=f"`hutch fork {wanted}` makes one from that step.",
        )
    from difflib import get_close_matches

    similar = get_close_matches(wanted, list(names), n=1)
    raise NotFound(
        f"there is no environment {wanted!r}",
        hint=f"Did you mean {similar[0]}?" if similar else "`hutch list` shows the environments.",
    )


def split_step(text: str) -> tuple[str, int | None]:
    """`ENV@N` as its two parts."""
    name, at, number = text.partition("@")
    if at and not (number.isascii() and number.isdigit()):
        raise InvalidInput(f"{text!r} is not of the form ENV@N", hint="N is a step's number.")
    return name, int(number) if at else None
