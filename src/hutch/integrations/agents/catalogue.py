"""Where each agent keeps its servers, its rules, its hooks and the settings for its own tools."""

import os
import shlex
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from hutch.integrations.agents.settings import Setting

# Each hook starts a process, which would slow steps down. So only these tools have one.
_CREATE_OR_OPEN_TOOLS = ".*hutch.*environment_(create|open)"

_ZED_RULES = (
    *(".rules", ".cursorrules", ".windsurfrules", ".clinerules", ".github/copilot-instructions.md"),
    *("AGENT.md", "AGENTS.md", "CLAUDE.md", "GEMINI.md"),
)


@dataclass
class Plan:
    """The file changes that set up one agent. Relative paths start at the repository."""

    agent: str
    root: Path
    program: list[str]
    variables: dict[str, str]
    strict: bool
    settings: dict[Path, list[Setting]] = field(default_factory=dict)
    rules: dict[Path, str] = field(default_factory=dict)
    """Each rules file, with the front matter that a new one needs."""
    obsolete_rules: list[Path] = field(default_factory=list)
    """Files that the agent no longer reads, where an earlier set-up may have left its rules."""
    notes: list[str] = field(default_factory=list)

    @property
    def argv(self) -> list[str]:
        return [*self.program, "stdio", *(["--own"] if self.strict else [])]

    def server_entry(self, **more: Any) -> dict[str, Any]:
        entry = {"command": self.argv[0], "args": self.argv[1:], **more}
        return entry | {"env": self.variables} if self.variables else entry

    def add_table(self, file: str | Path, keys: str, value: dict[str, Any]) -> None:
        self._add(file, Setting("entry", tuple(keys.split(".")), value))

    def set_value(self, file: str | Path, keys: str, value: Any) -> None:
        self._add(file, Setting("value", tuple(keys.split(".")), value))

    def set_defaults(self, file: str | Path, keys: str, **values: Any) -> None:
        for key, value in values.items():
            self._add(file, Setting("default", (*keys.split("."), key), value))

    def add_items(self, file: str | Path, keys: str, *items: str) -> None:
        for item in items:
            self._add(file, Setting("item", tuple(keys.split(".")), item))

    def add_hooks(self, file: str | Path, prompt: str, tool: str, reply: str) -> None:
        assigned = [f"{name}={value}" for name, value in self.variables.items()]
        words = [*(["env", *assigned] if assigned else []), *self.program, "hook", self.agent]
        group = {"hooks": [{"type": "command", "command": shlex.join(words)}]}
        for event in (prompt, tool, reply):
            item = {"matcher": _CREATE_OR_OPEN_TOOLS, **group} if event == tool else group
            self._add(file, Setting("item", ("hooks", event), item, f"hutch hook {self.agent}"))

    def add_rules(self, file: str, *front_matter: str) -> None:
        lines = ["---", *front_matter, "---", ""] if front_matter else []
        self.rules[self.root / file] = "\n".join(lines)

    def first_existing(self, *files: str, otherwise: str) -> str:
        return next((file for file in files if (self.root / file).is_file()), otherwise)

    def _add(self, file: str | Path, setting: Setting) -> None:
        self.settings.setdefault(self.root / file, []).append(setting)


def _claude(plan: Plan) -> None:
    settings = ".claude/settings.local.json"
    # Without `alwaysLoad`, Claude Code begins before the server has started, and shows the model
    # no tool of Hutch's until it searches for one.
    plan.add_table(
        ".mcp.json", "mcpServers.hutch", plan.server_entry(type="stdio", alwaysLoad=True)
    )
    plan.add_items(settings, "enabledMcpjsonServers", "hutch")
    plan.add_items(settings, "permissions.allow", "mcp__hutch")
    plan.add_hooks(settings, "UserPromptSubmit", "PostToolUse", "Stop")
    plan.add_rules("CLAUDE.md")
    if plan.strict:
        shells = ("Bash", "PowerShell", "Monitor")
        writers = ("Edit", "Write", "NotebookEdit", "EnterWorktree")
        plan.add_items(settings, "permissions.deny", *shells, *writers)


def _codex(plan: Plan) -> None:
    home = _folder_from_variable("CODEX_HOME", ".codex")
    # Without `required`, Codex begins before a server that takes a second to start.
    server = plan.server_entry(required=True, default_tools_approval_mode="approve")
    plan.add_table(home / "config.toml", "mcp_servers.hutch", server)
    plan.add_hooks(home / "hooks.json", "UserPromptSubmit", "PostToolUse", "Stop")
    plan.add_rules("AGENTS.md")
    plan.notes.append("To record prompts and replies, approve Hutch's hooks with /hooks in Codex.")
    if plan.strict:
        plan.set_value(home / "config.toml", "features.shell_tool", False)
        plan.set_value(home / "config.toml", "sandbox_mode", "read-only")
        plan.notes.append(
            "Codex's shell is now off in every project. Its apply_patch tool has no switch, "
            "so its sandbox is read-only."
        )


def _cursor(plan: Plan) -> None:
    plan.add_table(".cursor/mcp.json", "mcpServers.hutch", plan.server_entry(type="stdio"))
    plan.add_rules(".cursor/rules/hutch.mdc", "description: Work in Hutch", "alwaysApply: true")
    if plan.strict:
        plan.add_items(".cursor/cli.json", "permissions.allow", "Mcp(hutch:*)")
        # A relative pattern covers only the workspace.
        plan.add_items(
            ".cursor/cli.json", "permissions.deny", "Shell(*)", "Write(**)", "Write(/**)"
        )
        plan.notes.append("Only Cursor's CLI can be restricted. The editor keeps its own tools.")


def _goose(plan: Plan) -> None:
    file = _folder_from_variable("XDG_CONFIG_HOME", ".config") / "goose/config.yaml"
    if root := os.environ.get("GOOSE_PATH_ROOT"):
        file = Path(root, "config/config.yaml").absolute()
    server = {"name": "hutch", "type": "stdio", "enabled": True, "timeout": 300}
    server |= {"cmd": plan.argv[0], "args": plan.argv[1:], "envs": plan.variables}
    plan.add_table(file, "extensions.hutch", server)
    plan.add_rules(".goosehints")
    if plan.strict:
        # The manager lets the model turn the developer extension on again. Goose replaces an entry
        # that lacks its type or its name with one that is enabled.
        for key, kind, name in (
            ("extensions.developer", "builtin", "developer"),
            ("extensions.extensionmanager", "platform", "Extension Manager"),
        ):
            plan.set_value(file, f"{key}.enabled", False)
            plan.set_defaults(file, key, type=kind, name=name, description="")
        plan.notes.append(
            "Goose's developer extension and extension manager are now off in every project."
        )


def _gemini(plan: Plan) -> None:
    file = ".gemini/settings.json"
    plan.add_table(file, "mcpServers.hutch", plan.server_entry(trust=True))
    plan.add_hooks(file, "BeforeAgent", "AfterTool", "AfterAgent")
    plan.add_rules("GEMINI.md")
    if plan.strict:
        plan.add_items(file, "tools.exclude", "run_shell_command", "write_file", "replace")


def _opencode(plan: Plan) -> None:
    file = plan.first_existing("opencode.jsonc", otherwise="opencode.json")
    server: dict[str, Any] = {"type": "local", "command": plan.argv}
    plan.add_table(
        file, "mcp.hutch", server | ({"environment": plan.variables} if plan.variables else {})
    )
    plan.add_rules("AGENTS.md")
    if plan.strict:
        plan.set_value(file, "permission.bash", "deny")
        plan.set_value(file, "permission.edit", "deny")


def _copilot(plan: Plan) -> None:
    file = _folder_from_variable("COPILOT_HOME", ".copilot") / "mcp-config.json"
    plan.add_table(file, "mcpServers.hutch", plan.server_entry(type="local", tools=["*"]))
    _copilot_rules(plan, "Start Copilot with `copilot --agent hutch`")


def _vscode(plan: Plan) -> None:
    plan.add_table(".vscode/mcp.json", "servers.hutch", plan.server_entry(type="stdio"))
    _copilot_rules(plan, "Pick the agent `hutch` in the chat")


def _copilot_rules(plan: Plan, how_to_choose: str) -> None:
    plan.add_rules(".github/copilot-instructions.md")
    if plan.strict:
        front_matter = ("name: hutch", "description: Works only in Hutch", 'tools: ["hutch/*"]')
        plan.add_rules(".github/agents/hutch.agent.md", *front_matter)
        plan.notes.append(f"{how_to_choose}: that agent has no shell or editor of its own.")


def _amazonq(plan: Plan) -> None:
    plan.add_table(".amazonq/mcp.json", "mcpServers.hutch", plan.server_entry(timeout=60_000))
    plan.add_rules(".amazonq/rules/hutch.md")
    if (plan.root / ".kiro").exists():
        plan.notes.append("Kiro CLI, which succeeds Q's, ignores .amazonq where there is a .kiro.")
    if plan.strict:
        file = ".amazonq/cli-agents/hutch.json"
        plan.set_value(file, "name", "hutch")
        plan.set_value(file, "useLegacyMcpJson", True)
        plan.add_items(file, "tools", "@hutch")
        plan.add_items(file, "allowedTools", "@hutch")
        plan.add_items(file, "resources", "file://.amazonq/rules/**/*.md")
        plan.notes.append(
            "Start it with `q chat --agent hutch`: that agent has only Hutch's tools."
        )


def _zed(plan: Plan) -> None:
    plan.add_table(".zed/settings.json", "context_servers.hutch", plan.server_entry())
    first = plan.first_existing(*_ZED_RULES, otherwise="AGENTS.md")  # Zed reads only that one.
    plan.add_rules(first)
    others = (plan.root / name for name in _ZED_RULES if name != first)
    plan.obsolete_rules = [
        path
        for path in others
        if path.is_file() and not path.is_symlink() and not path.samefile(plan.root / first)
    ]
    if plan.strict:
        on_mac = sys.platform == "darwin"  # There, Zed ignores XDG_CONFIG_HOME.
        folder = (
            Path.home() / ".config"
            if on_mac
            else _folder_from_variable("XDG_CONFIG_HOME", ".config")
        )
        file = folder / "zed/settings.json"
        profile = {"name": "Hutch", "tools": {}, "enable_all_context_servers": True}
        plan.add_table(file, "agent.profiles.hutch", profile)
        plan.set_value(file, "agent.default_profile", "hutch")
        plan.notes.append("Zed's default profile is now Hutch, which has none of Zed's own tools.")


def _folder_from_variable(variable: str, in_home: str) -> Path:
    return Path(os.environ.get(variable) or Path.home() / in_home).absolute()


class Agent(NamedTuple):
    title: str
    program: str
    add_to_plan: Callable[[Plan], None]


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
