"""Files that run on the user's machine, or in their CI, without being started by name."""

import posixpath
from collections.abc import Callable, Iterable, Iterator, Mapping

from hutch.core.patterns import Patterns

_KINDS = {
    "agent or MCP settings": (
        *(
            "**/.mcp.json",
            "**/mcp.json",
            "**/mcp_config.json",
            "**/opencode.json*",
            "**/.crush.json",
        ),
        *("**/crush.json", "**/.aider.conf.yml", "**/.claude", "**/.claude-plugin", "**/.codex"),
        *("**/.cursor", "**/.gemini", "**/.qwen", "**/.amazonq", "**/.kiro", "**/.opencode"),
        *("**/.windsurf", "**/.continue", "**/.roo", "**/.kilocode", "**/.clinerules/hooks"),
        *("**/.agents", "**/.goose", "**/.factory", "**/.junie", ".github/hooks"),
    ),
    "git hooks": (
        *("**/.husky", "**/.githooks", "**/.git-hooks", ".pre-commit-config.y*ml", "prek.toml"),
        *("lefthook*.*", ".lefthook*", ".config/lefthook*", ".overcommit.yml", "**/.lintstagedrc*"),
        *("**/lint-staged.config.*", ".simple-git-hooks.*", ".huskyrc*"),
    ),
    "shell start-up": (
        *("**/.envrc", "**/.envrc.*", "**/mise.toml", "**/mise.*.toml", "**/.mise*.toml"),
        *("**/.mise", "**/.config/mise*", "**/.autoenv*", "**/.rvmrc"),
    ),
    "editor tasks or settings": (
        *("**/.vscode", "**/*.code-workspace", "**/.idea", "**/.run", "**/.zed", "**/.helix"),
        *("**/.devcontainer", "**/.devcontainer.json", "**/.nvim.lua", "**/.nvimrc", "**/.exrc"),
        *("**/.lazy.lua", "**/.dir-locals.el"),
    ),
    "CI": (
        *(".github/workflows", ".github/actions", ".gitlab-ci.yml", ".gitlab/ci", ".circleci"),
        *(".buildkite", ".forgejo/workflows", ".gitea/workflows", ".woodpecker*", ".drone.yml"),
        *(".travis.yml", "**/Jenkinsfile*", "azure-pipelines*.yml", "bitbucket-pipelines.yml"),
    ),
    "Hutch's config": (".hutch",),
}
_PARENTS = {
    posixpath.basename(posixpath.dirname(glob)) for globs in _KINDS.values() for glob in globs
} - {"", "**"}
"""Folders that hold such files among others."""
_MAX_LINKS = 40
"""Linux follows no more in one path."""


def autorun_files(
    paths: Iterable[str], hooks_folder: str | None = None, links: Mapping[str, str] = {}
) -> dict[str, str]:
    """The kind of each such file, by its own name or by one that `links` give it.

    Case is ignored, as some file systems do.
    """
    kinds = {kind: Patterns([each.lower() for each in globs]) for kind, globs in _KINDS.items()}

    def kind_of(path: str) -> str | None:
        if hooks_folder and f"{path}/".startswith(f"{hooks_folder}/"):
            return "git hooks"
        # A link in the place of a folder decides what all the files in it are.
        names = (path.lower(), f"{path.lower()}/workflows")
        return next((kind for kind, each in kinds.items() if any(map(each.matches, names))), None)

    def matters(link: str) -> bool:
        holds_hooks = (hooks_folder or "").startswith(f"{link}/")
        return holds_hooks or posixpath.basename(link).lower() in _PARENTS or bool(kind_of(link))

    aliases = _aliases(links, matters)
    found = {path: next(filter(None, map(kind_of, _names(path, aliases))), "") for path in paths}
    return {path: kind for path, kind in found.items() if kind}


def _aliases(links: Mapping[str, str], matters: Callable[[str], bool]) -> dict[str, list[str]]:
    """For each path that a link which matters leads to or through, the names that it has there."""
    aliases: dict[str, list[str]] = {}
    waiting = dict(links)
    while found := {
        link: name for link in waiting if (name := next(filter(matters, _names(link, aliases)), ""))
    }:
        for link, name in found.items():
            del waiting[link]
            for path in _followed(link, links):
                aliases.setdefault(path, []).append(name)
    return aliases


def _names(path: str, aliases: Mapping[str, list[str]]) -> Iterator[str]:
    yield path
    parts = path.split("/")
    for length in range(len(parts) + 1):
        for alias in aliases.get("/".join(parts[:length]), ()):
            yield "/".join([alias, *parts[length:]])


def _followed(link: str, links: Mapping[str, str]) -> list[str]:
    """The links on the way to a link's target, and the target. The root is the empty path."""
    passed: list[str] = []
    place, parts = posixpath.dirname(link), [posixpath.basename(link)]
    while parts:
        path = posixpath.normpath(posixpath.join(place, parts.pop(0)) or ".")
        if path not in links:
            place = "" if path == "." else path
        elif links[path].startswith("/") or len(passed) == _MAX_LINKS:
            return [*passed, path]
        else:
            passed.append(path)
            parts[:0] = links[path].split("/")
    return [*passed, place]
