"""The changes to files that set up one agent."""

import shlex
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from hutch.errors import ConfigError
from hutch.integrations.agents.settings import Setting, meaning

# Each hook starts a process, which would slow steps down. So only these tools have one.
_CREATE_OR_OPEN_TOOLS = ".*hutch.*environment_(create|open)"


@dataclass
class Plan:
    """Relative paths start at the repository."""

    agent: str
    root: Path
    program: list[str]
    variables: dict[str, str]
    confined: bool
    settings: dict[Path, list[Setting]] = field(default_factory=dict)
    rules: dict[Path, str] = field(default_factory=dict)
    """Each rules file, with the front matter that a new one needs."""
    obsolete_rules: list[Path] = field(default_factory=list)
    """Other files, where an earlier set-up may have left its rules."""
    obsolete_settings: dict[Path, str] = field(default_factory=dict)
    """Files where an earlier set-up may have left settings, with a note for when they go."""
    notes: list[str] = field(default_factory=list)

    @property
    def argv(self) -> list[str]:
        return [*self.program, "stdio", *(["--own"] if self.confined else [])]

    def server_entry(self, **more: Any) -> dict[str, Any]:
        entry = {"command": self.argv[0], "args": self.argv[1:], **more}
        return entry | {"env": self.variables} if self.variables else entry

    def add_table(self, file: str | Path, keys: str, value: dict[str, Any]) -> None:
        self.add(file, Setting("entry", tuple(keys.split(".")), value))

    def set_value(self, file: str | Path, keys: str, value: Any) -> None:
        self.add(file, Setting("value", tuple(keys.split(".")), value))

    def restrict(self, file: str | Path, keys: str, value: Any) -> None:
        """Turn off tools of the agent's own. A tuple holds items for a list."""
        path = tuple(keys.split("."))
        if isinstance(value, tuple):
            for item in value:
                self.add(file, Setting("item", path, item, confines=True))
        else:
            self.add(file, Setting("value", path, value, confines=True))

    def set_defaults(self, file: str | Path, keys: str, **values: Any) -> None:
        for key, value in values.items():
            self.add(file, Setting("default", (*keys.split("."), key), value))

    def add_items(self, file: str | Path, keys: str, *items: str) -> None:
        for item in items:
            self.add(file, Setting("item", tuple(keys.split(".")), item))

    def add_hooks(self, file: str | Path, prompt: str, tool: str, reply: str) -> None:
        assigned = [f"{name}={value}" for name, value in self.variables.items()]
        words = [*(["env", *assigned] if assigned else []), *self.program, "hook", self.agent]
        # A hook that fails stops Gemini CLI, and Hutch is missing inside and for some colleagues.
        group = {"hooks": [{"type": "command", "command": f"{shlex.join(words)} || true"}]}
        for event in (prompt, tool, reply):
            item = {"matcher": _CREATE_OR_OPEN_TOOLS, **group} if event == tool else group
            self.add(file, Setting("item", ("hooks", event), item, f"hutch hook {self.agent}"))

    def add_rules(self, file: str, *front_matter: str) -> None:
        lines = ["---", *front_matter, "---", ""] if front_matter else []
        self.rules[self.root / file] = "\n".join(lines)

    def first_existing(self, *files: str, otherwise: str) -> str:
        return next((file for file in files if (self.root / file).is_file()), otherwise)

    def current(self, file: str | Path, *keys: str) -> Any:
        """A setting as it is now, or None."""
        path = self.root / file
        with suppress(OSError, ConfigError, LookupError, TypeError):
            found = meaning(path, path.read_text("utf-8-sig", "replace") if path.is_file() else "")
            for key in keys:
                found = found[key]
            return found
        return None

    def add(self, file: str | Path, setting: Setting) -> None:
        if "hutch" in f"{setting.keys}{setting.value}" and not setting.project:
            setting = replace(setting, is_own=True)
        self.settings.setdefault(self.root / file, []).append(setting)
