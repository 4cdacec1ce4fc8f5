"""Files that run on the user's machine, or in their CI, without being started by name."""

from collections.abc import Iterable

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


def autorun_files(paths: Iterable[str], hooks_folder: str | None = None) -> dict[str, str]:
    """The kind of each such file. Case is ignored, as some file systems do."""
    kinds = {kind: Patterns([each.lower() for each in globs]) for kind, globs in _KINDS.items()}
    found = {}
    for path in paths:
        # A link in the place of a folder decides what all the files in it are.
        names = (path.lower(), f"{path.lower()}/workflows")
        if hooks_folder and f"{path}/".startswith(f"{hooks_folder}/"):
            found[path] = "git hooks"
        elif kind := next((k for k, each in kinds.items() if any(map(each.matches, names))), None):
            found[path] = kind
    return found
