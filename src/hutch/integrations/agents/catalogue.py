"""Where each agent keeps its servers, its rules, its hooks and the settings for its own tools."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from hutch.integrations.agents.plan import Plan
from hutch.integrations.agents.rules import GEMINI_POLICY, has_other_text
from hutch.integrations.agents.settings import Setting

_CONFINED = "Its own shell and edit tools are off in this repository (--host-tools leaves them on)."
_OPENCODE_FALLBACKS = ("CLAUDE.md", "CONTEXT.md")
_ZED_RULES = (
    *(".rules", ".cursorrules", ".windsurfrules", ".clinerules", ".github/copilot-instructions.md"),
    *("AGENT.md", "AGENTS.md", "CLAUDE.md", "GEMINI.md"),
)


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
    plan.add_rules(".claude/rules/hutch.md")  # A new CLAUDE.md would hide an AGENTS.md.
    plan.obsolete_rules.append(plan.root / "CLAUDE.md")
    if plan.confined:
        shells = ("Bash", "PowerShell", "Monitor")
        writers = ("Edit", "Write", "NotebookEdit", "EnterWorktree")
        plan.restrict(settings, "permissions.deny", (*shells, *writers))
        plan.notes.append(_CONFINED)


def _codex(plan: Plan) -> None:
    file, home = ".codex/config.toml", _folder_from_variable("CODEX_HOME", ".codex")
    server = plan.server_entry(default_tools_approval_mode="approve")
    plan.add_table(file, "mcp_servers.hutch", server)
    # Codex would begin before the server has started. With `required` it would wait too, but then
    # it refuses to run where Hutch is not installed.
    plan.add(file, Setting("default", ("mcp_optional_startup_grace_ms",), 30_000, is_own=True))
    plan.add_hooks(".codex/hooks.json", "UserPromptSubmit", "PostToolUse", "Stop")
    _codex_rules(plan)
    if plan.confined:
        plan.restrict(file, "features.shell_tool", False)
        plan.restrict(file, "sandbox_mode", "read-only")  # Its apply_patch tool has no switch.
        plan.notes.append(
            "Its own shell is off in this repository, and its sandbox is read-only "
            "(--host-tools leaves them as they were)."
        )
    _codex_trust(plan, home / "config.toml")
    plan.notes.append("To record prompts and replies, approve Hutch's hooks with /hooks in Codex.")
    plan.obsolete_settings = {
        home / "config.toml": "The earlier set-up of Codex for every project is gone. "
        "Run `hutch setup codex` in each other repository that should use Hutch.",
        home / "hooks.json": "Hutch's hooks no longer run in every project.",
    }


def _codex_rules(plan: Plan) -> None:
    """Codex and opencode read only the first file that exists, so a new one must hide none."""
    names = ("AGENTS.override.md", "AGENTS.md")
    plan.obsolete_rules += [plan.root / name for name in names]
    own = [name for name in names if has_other_text(plan.root / name)]
    if own or not plan.first_existing(*_OPENCODE_FALLBACKS, otherwise=""):
        plan.add_rules(own[0] if own else "AGENTS.md")


def _codex_trust(plan: Plan, file: Path) -> None:
    """Codex ignores `.codex` until it is trusted. Hutch vouches only for a folder that it makes."""
    keys = ("projects", str(plan.root), "trust_level")
    level = plan.current(file, *keys)
    if level == "trusted" or not (level or (plan.root / ".codex").exists()):
        plan.add(file, Setting("default", keys, "trusted", project=str(plan.root)))
        if not level:
            plan.notes.append("Codex now trusts this repository, so that it reads .codex here.")
    else:
        plan.notes.append(
            "NOT IN FORCE YET: Codex ignores .codex until you trust this repository. "
            "Read what is in that folder, then start Codex here and trust it."
        )


def _cursor(plan: Plan) -> None:
    plan.add_table(".cursor/mcp.json", "mcpServers.hutch", plan.server_entry(type="stdio"))
    plan.add_rules(".cursor/rules/hutch.mdc", "description: Work in Hutch", "alwaysApply: true")
    if plan.confined:
        plan.add_items(".cursor/cli.json", "permissions.allow", "Mcp(hutch:*)")
        # A relative pattern covers only the workspace.
        denied = ("Shell(*)", "Write(**)", "Write(/**)")
        plan.restrict(".cursor/cli.json", "permissions.deny", denied)
        plan.notes.append(
            "Cursor's CLI may not use its own shell and edit tools in this repository. "
            "The editor has no such setting, and keeps its tools."
        )


def _goose(plan: Plan) -> None:
    file = _folder_from_variable("XDG_CONFIG_HOME", ".config") / "goose/config.yaml"
    if root := os.environ.get("GOOSE_PATH_ROOT"):
        file = Path(root, "config/config.yaml").absolute()
    server = {"name": "hutch", "type": "stdio", "enabled": True, "timeout": 300}
    server |= {"cmd": plan.argv[0], "args": plan.argv[1:], "envs": plan.variables}
    plan.add_table(file, "extensions.hutch", server)
    plan.add_rules(".goosehints")
    if plan.confined:
        # The manager lets the model turn the developer extension on again. Goose replaces an entry
        # that lacks its type or its name with one that is enabled.
        for key, kind, name in (
            ("extensions.developer", "builtin", "developer"),
            ("extensions.extensionmanager", "platform", "Extension Manager"),
        ):
            plan.restrict(file, f"{key}.enabled", False)
            plan.set_defaults(file, key, type=kind, name=name, description="")
        plan.notes.append(
            "Goose has no settings for one project, so its developer extension and extension "
            "manager are now off in EVERY project (--host-tools leaves them on)."
        )


def _gemini(plan: Plan) -> None:
    file = ".gemini/settings.json"
    plan.add_table(file, "mcpServers.hutch", plan.server_entry(trust=True))
    plan.add_hooks(file, "BeforeAgent", "AfterTool", "AfterAgent")
    plan.add_rules("GEMINI.md")
    if plan.confined:
        tools = ["run_shell_command", "write_file", "replace"]
        rule: dict[str, Any] = {"toolName": tools, "decision": "deny", "priority": 999}
        rule["denyMessage"] = "Use the tools of the server hutch."
        plan.add(GEMINI_POLICY, Setting("item", ("rule",), rule, "server hutch"))
        # Gemini CLI loads a project's policies only by path, and any path replaces the user's own.
        home = os.environ.get("GEMINI_CLI_HOME") or "~"
        for path in (f"{home}/.gemini/policies", GEMINI_POLICY):
            plan.add(file, Setting("item", ("policyPaths",), path, is_own=True))
        plan.notes.append(_CONFINED)
    plan.notes.append(
        "Gemini CLI ignores all of this in a folder that it does not trust. Start it in the "
        "repository's root, and trust the folder when it asks, or with /permissions."
    )


def _opencode(plan: Plan) -> None:
    file = plan.first_existing("opencode.jsonc", otherwise="opencode.json")
    # Otherwise opencode adds it, which would count as the user's edit.
    plan.add(file, Setting("default", ("$schema",), "https://opencode.ai/config.json"))
    server: dict[str, Any] = {"type": "local", "command": plan.argv}
    plan.add_table(
        file, "mcp.hutch", server | ({"environment": plan.variables} if plan.variables else {})
    )
    # A new AGENTS.md would hide a CLAUDE.md, and opencode installs packages into any .opencode.
    rules = ".agents/hutch.md"
    plan.add_rules(rules)
    plan.add_items(file, "instructions", rules)
    plan.obsolete_rules.append(plan.root / "AGENTS.md")
    if plan.confined:
        plan.add(file, Setting("table", ("permission",), "*"))
        plan.restrict(file, "permission.bash", "deny")
        plan.restrict(file, "permission.edit", "deny")
        plan.notes.append(_CONFINED)


def _copilot(plan: Plan) -> None:
    file = _folder_from_variable("COPILOT_HOME", ".copilot") / "mcp-config.json"
    plan.add_table(file, "mcpServers.hutch", plan.server_entry(type="local", tools=["*"]))
    _copilot_rules(plan, "Start Copilot with `copilot --agent hutch`")


def _vscode(plan: Plan) -> None:
    plan.add_table(".vscode/mcp.json", "servers.hutch", plan.server_entry(type="stdio"))
    _copilot_rules(plan, "Pick the agent `hutch` in the chat")


def _copilot_rules(plan: Plan, how_to_choose: str) -> None:
    # A new copilot-instructions.md would hide the project's own rules from Zed.
    plan.add_rules(".github/instructions/hutch.instructions.md", 'applyTo: "**"')
    plan.obsolete_rules.append(plan.root / ".github/copilot-instructions.md")
    if plan.confined:
        front_matter = ("name: hutch", "description: Works only in Hutch", 'tools: ["hutch/*"]')
        plan.add_rules(".github/agents/hutch.agent.md", *front_matter)
        plan.notes.append(
            f"{how_to_choose}: only that agent is without a shell and an editor of its own."
        )


def _amazonq(plan: Plan) -> None:
    plan.add_table(".amazonq/mcp.json", "mcpServers.hutch", plan.server_entry(timeout=60_000))
    plan.add_rules(".amazonq/rules/hutch.md")
    if (plan.root / ".kiro").exists():
        plan.notes.append("Kiro CLI, which succeeds Q's, ignores .amazonq where there is a .kiro.")
    if plan.confined:
        file = ".amazonq/cli-agents/hutch.json"
        plan.set_value(file, "name", "hutch")
        plan.set_value(file, "useLegacyMcpJson", True)
        plan.add_items(file, "tools", "@hutch")
        plan.add_items(file, "allowedTools", "@hutch")
        plan.add_items(file, "resources", "file://.amazonq/rules/**/*.md")
        plan.notes.append(
            "Start it with `q chat --agent hutch`: only that agent is limited to Hutch's tools."
        )


def _zed(plan: Plan) -> None:
    plan.add_table(".zed/settings.json", "context_servers.hutch", plan.server_entry())
    first = plan.first_existing(*_ZED_RULES, otherwise="AGENTS.md")  # Zed reads only that one.
    plan.add_rules(first)
    plan.obsolete_rules = [plan.root / name for name in _ZED_RULES]
    if plan.confined:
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
        plan.notes.append(
            "Zed has no profiles for one project, so its default profile in EVERY project is now "
            "Hutch, which has none of Zed's own tools (--host-tools leaves them on)."
        )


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
