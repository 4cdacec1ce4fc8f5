"""What a call of a package manager does."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

Action = Literal["install", "remove", "refresh"]

SYSTEM_MANAGERS = frozenset({"apt", "apk", "dnf", "zypper"})
_MANAGERS = {
    **{name: name for name in SYSTEM_MANAGERS},
    **{name: name for name in ("pip", "pipx", "uv", "poetry", "gem", "bundle", "cargo", "go")},
    **dict.fromkeys(("apt-get", "aptitude"), "apt"),
    **dict.fromkeys(("yum", "microdnf"), "dnf"),
    **dict.fromkeys(("npm", "pnpm", "yarn", "bun"), "npm"),
    **dict.fromkeys(("conda", "mamba", "micromamba"), "conda"),
}
_ACTIONS: dict[str, Action] = {
    **dict.fromkeys(("install", "add", "i", "ci", "sync", "get", "upgrade"), "install"),
    **dict.fromkeys(("remove", "purge", "uninstall", "del", "rm", "erase", "autoremove"), "remove"),
    **dict.fromkeys(("update", "refresh", "makecache"), "refresh"),
}
_OPTIONS_WITH_VALUE = frozenset(
    [
        "-o",
        "-t",
        "-c",
        "-r",
        "-e",
        "-i",
        "-C",
        "--option",
        "--target",
        "--target-release",
        "--requirement",
        "--constraint",
        "--editable",
        "--index-url",
        "--extra-index-url",
        "--find-links",
        "--prefix",
        "--root",
        "--python",
        "--channel",
        "--name",
        "--version",
        "--virtual",
        "--registry",
        "--path",
        "--dir",
        "--directory",
        "--extra",
        "--filter",
        "--group",
        "--manifest-path",
        "--optional",
        "--package",
        "--project",
    ]
)


@dataclass(frozen=True)
class PackageCall:
    manager: str
    """One name for a family: `apt` is `apt-get` too."""
    action: Action
    packages: tuple[str, ...]
    """As they were typed, with their versions."""


def package_call(words: Sequence[str]) -> PackageCall | None:
    """`words` is one command, as `scripts.simple_commands` gives it."""
    operands = [
        word
        for before, word in pairwise(words)
        if not word.startswith("-") and before not in _OPTIONS_WITH_VALUE
    ]
    if not operands or words[0] not in _MANAGERS or operands[0] not in _ACTIONS:
        return None
    return PackageCall(_MANAGERS[words[0]], _ACTIONS[operands[0]], tuple(operands[1:]))


def package_name(spec: str) -> str:
    """`Flask[async]>=3` is `flask`, and `@scope/tool@2` is `@scope/tool`."""
    end = next((at for at, char in enumerate(spec) if at and char in "=<>~![@:"), None)
    return spec[:end].lower().replace("_", "-")
