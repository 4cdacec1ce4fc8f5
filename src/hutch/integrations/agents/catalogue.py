"""Where each agent keeps its servers, its rules, its hooks and the switches for its own tools."""

import os
import shlex
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from hutch.integrations.agents.settings import Setting

# Only the calls that choose an environment: a hook costs a process, which steps should not pay.
_CHOOSING_TOOLS = ".*hutch.*environment_(create|open)"

_ZED_RULES = (
    *(".rules", ".cursorrules", ".windsurfrules", ".clinerules", ".github/copilot-instructions.md"),
    *("AGENT.md", "AGENTS.md", "CLAUDE.md", "GEMINI.md"),
)


@dataclass
class Plan:
    """What setting one agent up takes. Relative paths start at the repository."""

    agent: str
    root: Path
    program: list[str]
    variables: dict[str, str]
    strict: bool
    settings: dict[Path, list[Setting]] = field(default_factory=dict)
    rules: dict[Path, str] = field(default_factory=dict)
    """Each rules file, with the front matter that a new one needs."""
    unread_rules: list[Path] = field(default_factory=list)
    """Files that the agent no longer reads, where an earlier set-up may have left its rules."""
    notes: list[str] = field(default_factory=list)

    @property
    def argv(self) -> list[str]:
        return [*self.program, "stdio", *(["--own"] if self.strict else [])]

    def server(self, **more: Any) -> dict[str, Any]:
        entry = {"command": self.argv[0], "args": self.argv[1:], **more}
        return entry | {"env": self.variables} if self.variables else entry

    def entry(self, file: str | Path, keys: str, value: dict[str, Any]) -> None:
        self._add(file, Setting("entry", tuple(keys.split(".")), value))

    def value(self, file: str | Path, keys: str, value: Any) -> None:
        self._add(file, Setting("value", tuple(keys.split(".")), value))

    def defaults(self, file: str | Path, keys: str, **values: Any) -> None:
        for key, value in values.items():
            self._add(file, Setting("default", (*keys.split("."), key), value))

    def items(self, file: str | Path, keys: str, *items: str) -> None:
        for item in items:
            self._add(file, Setting("item", tuple(keys.split(".")), item))

    def hooks(self, file: str | Path, prompt: str, tool: str, reply: str) -> None:
        assigned = [f"{name}={value}" for name, value in self.variables.items()]
        words = [*(["env", *assigned] if assigned else []), *self.program, "hook", self.agent]
        group = {"hooks": [{"type": "command", "command": shlex.join(words)}]}
        for event in (prompt, tool, reply):
            item = {"matcher": _CHOOSING_TOOLS, **group} if event == tool else group
            self._add(file, Setting("item", ("hooks", event), item, f"hutch hook {self.agent}"))

    def rules_in(self, file: str, *front_matter: str) -> None:
        lines = ["---", *front_matter, "---", ""] if front_matter else []
        self.rules[self.root / file] = "\n".join(lines)

    def first_of(self, *files: str, otherwise: str) -> str:
        return next((file for file in files if (self.root / file).is_file()), otherwise)

    def _add(self, file: str | Path, setting: Setting) -> None:
        self.settings.setdefault(self.root / file, []).append(setting)


def _claude(plan: Plan) -> None:
    settings = ".claude/settings.local.json"
    # Without `alwaysLoad`, Claude Code begins before the server has started, and shows the model
    # no tool of Hutch's until it searches for one.
    plan.entry(".mcp.json", "mcpServers.hutch", plan.server(type="stdio", alwaysLoad=True))
    plan.items(settings, "enabledMcpjsonServers", "hutch")
    plan.items(settings, "permissions.allow", "mcp__hutch")
    plan.hooks(settings, "UserPromptSubmit", "PostToolUse", "Stop")
    plan.rules_in("CLAUDE.md")
    if plan.strict:
        shells = ("Bash", "PowerShell", "Monitor")
        writers = ("Edit", "Write", "NotebookEdit", "EnterWorktree")
        plan.items(settings, "permissions.deny", *shells, *writers)


def _codex(plan: Plan) -> None:
    home = _folder("CODEX_HOME", ".codex")
    # Without `required`, Codex begins before a server that takes a second to start.
    server = plan.server(required=True, default_tools_approval_mode="approve")
    plan.entry(home / "config.toml", "mcp_servers.hutch", server)
    plan.hooks(home / "hooks.json", "UserPromptSubmit", "PostToolUse", "Stop")
    plan.rules_in("AGENTS.md")
    plan.notes.append("To record prompts and replies, approve Hutch's hooks with /hooks in Codex.")
    if plan.strict:
        plan.value(home / "config.toml", "features.shell_tool", False)
        plan.value(home / "config.toml", "sandbox_mode", "read-only")
        plan.notes.append(
            "Codex's shell is now off in every project. Its apply_patch tool has no switch, "
            "so its sandbox is read-only."
        )


def _cursor(plan: Plan) -> None:
    plan.entry(".cursor/mcp.json", "mcpServers.hutch", plan.server(type="stdio"))
    plan.rules_in(".cursor/rules/hutch.mdc", "description: Work in Hutch", "alwaysApply: true")
    if plan.strict:
        plan.items(".cursor/cli.json", "permissions.allow", "Mcp(hutch:*)")
        # A relative pattern covers only the workspace.
        plan.items(".cursor/cli.json", "permissions.deny", "Shell(*)", "Write(**)", "Write(/**)")
        plan.notes.append("Only Cursor's CLI can be restricted. The editor keeps its own tools.")


def _goose(plan: Plan) -> None:
    file = _folder("XDG_CONFIG_HOME", ".config") / "goose/config.yaml"
    if root := os.environ.get("GOOSE_PATH_ROOT"):
        file = Path(root, "config/config.yaml").absolute()
    server = {"name": "hutch", "type": "stdio", "enabled": True, "timeout": 300}
    server |= {"cmd": plan.argv[0], "args": plan.argv[1:], "envs": plan.variables}
    plan.entry(file, "extensions.hutch", server)
    plan.rules_in(".goosehints")
    if plan.strict:
        # The manager lets the model turn the developer extension on again. Goose replaces an entry
        # that lacks its type or its name with one that is enabled.
        for key, kind, name in (
            ("extensions.developer", "builtin", "developer"),
            ("extensions.extensionmanager", "platform", "Extension Manager"),
        ):
            plan.value(file, f"{key}.enabled", False)
            plan.defaults(file, key, type=kind, name=name, description="")
        plan.notes.append(
            "Goose's developer extension and extension manager are now off in every project."
        )


def _gemini(plan: Plan) -> None:
    file = ".gemini/settings.json"
    plan.entry(file, "mcpServers.hutch", plan.server(trust=True))
    plan.hooks(file, "BeforeAgent", "AfterTool", "AfterAgent")
    plan.rules_in("GEMINI.md")
    if plan.strict:
        plan.items(file, "tools.exclude", "run_shell_command", "write_file", "replace")


def _opencode(plan: Plan) -> None:
    file = plan.first_of("opencode.jsonc", otherwise="opencode.json")
    server: dict[str, Any] = {"type": "local", "command": plan.argv}
    plan.entry(
        file, "mcp.hutch", server | ({"environment": plan.variables} if plan.variables else {})
    )
    plan.rules_in("AGENTS.md")
    if plan.strict:
        plan.value(file, "permission.bash", "deny")
        plan.value(file, "permission.edit", "deny")


def _copilot(plan: Plan) -> None:
    file = _folder("COPILOT_HOME", ".copilot") / "mcp-config.json"
    plan.entry(file, "mcpServers.hutch", plan.server(type="local", tools=["*"]))
    _copilot_rules(plan, "Start Copilot with `copilot --agent hutch`")


def _vscode(plan: Plan) -> None:
    plan.entry(".vscode/mcp.json", "servers.hutch", plan.server(type="stdio"))
    _copilot_rules(plan, "Pick the agent `hutch` in the chat")


def _copilot_rules(plan: Plan, how_to_choose: str) -> None:
    plan.rules_in(".github/copilot-instructions.md")
    if plan.strict:
        front_matter = ("name: hutch", "description: Works only in Hutch", 'tools: ["hutch/*"]')
        plan.rules_in(".github/agents/hutch.agent.md", *front_matter)
        plan.notes.append(f"{how_to_choose}: that agent has no shell or editor of its own.")


def _amazonq(plan: Plan) -> None:
    plan.entry(".amazonq/mcp.json", "mcpServers.hutch", plan.server(timeout=60_000))
    plan.rules_in(".amazonq/rules/hutch.md")
    if (plan.root / ".kiro").exists():
        plan.notes.append("Kiro CLI, which succeeds Q's, ignores .amazonq where there is a .kiro.")
    if plan.strict:
        file = ".amazonq/cli-agents/hutch.json"
        plan.value(file, "name", "hutch")
        plan.value(file, "useLegacyMcpJson", True)
        plan.items(file, "tools", "@hutch")
        plan.items(file, "allowedTools", "@hutch")
        plan.items(file, "resources", "file://.amazonq/rules/**/*.md")
        plan.notes.append(
            "Start it with `q chat --agent hutch`: that agent has only Hutch's tools."
        )


def _zed(plan: Plan) -> None:
    plan.entry(".zed/settings.json", "context_servers.hutch", plan.server())
    first = plan.first_of(*_ZED_RULES, otherwise="AGENTS.md")  # Zed reads no other.
    plan.rules_in(first)
    others = (plan.root / name for name in _ZED_RULES if name != first)
    plan.unread_rules = [
        path
        for path in others
        if path.is_file() and not path.is_symlink() and not path.samefile(plan.root / first)
    ]
    if plan.strict:
        on_mac = sys.platform == "darwin"  # There, Zed ignores XDG_CONFIG_HOME.
        folder = Path.home() / ".config" if on_mac else _folder("XDG_CONFIG_HOME", ".config")
        file = folder / "zed/settings.json"
        profile = {"name": "Hutch", "tools": {}, "enable_all_context_servers": True}
        plan.entry(file, "agent.profiles.hutch", profile)
        plan.value(file, "agent.default_profile", "hutch")
        plan.notes.append("Zed's default profile is now Hutch, which has none of Zed's own tools.")


def _folder(variable: str, in_home: str) -> Path:
    return Path(os.environ.get(variable) or Path.home() / in_home).absolute()


class Agent(NamedTuple):
    title: str
    program: str
    fill: Callable[[Plan], None]


AGENTS = {
    "claude": Agent("Claude Code", "claude", _claude),
    "codex": Agent("Codex", "codex", _codex),
    "cursor": Agent("Cursor", "cursor", _cursor),
    "goose": Agent("Goose", "goose", _goose),
    "gemini": Agent("Gemini CLI", "gemini", _gemini),
    "opencode": Agent("opencode", "opencode", _opencode),
    "copilot": Agent("Copilot CLI", "copilot", _copilot),
    "amazonq": Agent("Amazon Q", "q", _amazonq),
    "vscode": Agent("VS Code", "code", _vscode),
    "zed": Agent("Zed", "zed", _zed),
}
