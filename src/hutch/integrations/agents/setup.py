"""Setting up an agent to work through Hutch, and undoing that."""

import codecs
import hashlib
import os
import shutil
import sys
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path
from typing import NamedTuple

import msgspec

from hutch.errors import NotFound, Refused
from hutch.integrations.agents import allowed_repositories
from hutch.integrations.agents.catalogue import AGENTS, Plan
from hutch.integrations.agents.documents import cannot_change, parse
from hutch.integrations.agents.rules import with_rules
from hutch.integrations.agents.settings import AppliedSetting, Setting, reconcile
from hutch.util.files import write_atomically
from hutch.util.user_dirs import state_folder

# Agents pass few variables on, and these say where the state and the user's bounds are.
_FORWARDED_VARIABLES = ("HUTCH_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME")
_MAX_FILE_BYTES = 1 << 20


class SetupResult(NamedTuple):
    title: str
    changed: list[Path]
    notes: list[str]


class _UndoRecord(msgspec.Struct):
    """What was done to one file for one agent, so that only that is undone."""

    existed: bool
    applied: list[AppliedSetting] = msgspec.field(name="made")


def set_up(root: Path, agent: str, *, strict: bool = False, remove: bool = False) -> SetupResult:
    """Every file is read and parsed before the first is written."""
    _check_agent(agent)
    strict_plan = _plan(root, agent, strict=True)
    wanted = Plan(agent, root, [], {}, False)
    if not remove:
        wanted = _plan(root, agent, strict=strict)
    files: dict[Path, _TextFile] = {}
    undo_records: dict[Path, _UndoRecord] = {}

    def file(path: Path) -> "_TextFile":
        real = path.resolve()
        if path.is_relative_to(root) and not real.is_relative_to(root):
            raise Refused(
                f"{path} leads out of the repository, to {real}",
                hint="Replace the link with a file, and try again. Nothing was changed.",
            )
        return files.setdefault(real, _TextFile(real))

    for path, possible in strict_plan.settings.items():
        undo = _read_undo_record(agent, path)
        if undo or remove or path in wanted.settings:
            settings = wanted.settings.get(path, [])
            undo_records[path] = _change_settings(file(path), undo, possible, settings)
    for path, front_matter in (
        dict.fromkeys(strict_plan.obsolete_rules, "") | strict_plan.rules
    ).items():
        rules = file(path)
        rules.text = with_rules(
            path, rules.text, agent, wanted=path in wanted.rules, front_matter=front_matter
        )
    for path, undo in undo_records.items():
        _write_undo_record(agent, path, undo)
    changed = [each.path for each in files.values() if each.save(root)]
    if remove:
        allowed_repositories.unregister(root, agent)
    else:
        allowed_repositories.register(root, agent)
    return SetupResult(AGENTS[agent].title, changed, wanted.notes)


def _check_agent(name: str) -> None:
    if name in AGENTS:
        return
    near = get_close_matches("".join(filter(str.isalnum, name.lower())), AGENTS, n=1)
    raise NotFound(
        f"there is no set-up for {name!r}",
        hint=f"Did you mean {near[0]}?" if near else f"The agents are: {', '.join(AGENTS)}.",
    )


def _plan(root: Path, agent: str, *, strict: bool) -> Plan:
    variables = {
        name: os.path.abspath(os.path.expanduser(os.environ[name]))
        for name in _FORWARDED_VARIABLES
        if os.environ.get(name)
    }
    plan = Plan(agent, root, _program(), variables, strict)
    AGENTS[agent].add_to_plan(plan)
    return plan


def _program() -> list[str]:
    """How to start Hutch: plain `hutch` if that always works, so that the files can be shared."""
    script = Path(sys.executable).with_name("hutch")
    found = shutil.which("hutch")
    activated = os.environ.get("VIRTUAL_ENV") == sys.prefix
    if found and not activated and (not script.exists() or script.samefile(found)):
        return ["hutch"]
    return [str(script)] if script.exists() else [sys.executable, "-P", "-m", "hutch"]


def _change_settings(
    file: "_TextFile", undo: _UndoRecord | None, possible: list[Setting], wanted: list[Setting]
) -> _UndoRecord:
    document = parse(file.path, file.text)
    before = document.text()
    if undo is None:  # A colleague may have set it up, so remove whatever mentions Hutch.
        applied = (
            []
            if wanted
            else [AppliedSetting(each, 0) for each in possible if _mentions_hutch(each)]
        )
        undo = _UndoRecord(applied=applied, existed=bool(wanted) and file.path.exists())
    undo.applied = reconcile(file.path, document, undo.applied, wanted)
    if document.text() != before:
        emptied = document.text().strip() in ("", "{}") and not undo.existed
        file.text = "" if emptied else document.text()
    return undo


def _mentions_hutch(setting: Setting) -> bool:
    return "hutch" in f"{setting.keys}{setting.value}"


def _undo_record_path(agent: str, path: Path) -> Path:
    return state_folder() / "setups" / f"{agent}-{hashlib.sha256(bytes(path)).hexdigest()}.json"


def _read_undo_record(agent: str, path: Path) -> _UndoRecord | None:
    with suppress(FileNotFoundError, msgspec.DecodeError):
        return msgspec.json.decode(_undo_record_path(agent, path).read_bytes(), type=_UndoRecord)
    return None


def _write_undo_record(agent: str, path: Path, undo: _UndoRecord) -> None:
    if undo.applied:
        file = _undo_record_path(agent, path)
        write_atomically(file, msgspec.json.encode(undo), parents=True, keep_mode=True)
    else:
        _undo_record_path(agent, path).unlink(missing_ok=True)


class _TextFile:
    """A text file that keeps its byte-order mark, its line endings and its mode."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if path.exists() and (not path.is_file() or path.stat().st_size > _MAX_FILE_BYTES):
            raise cannot_change(path, "it is not a file of settings")
        data = path.read_bytes() if path.exists() else b""
        if b"\0" in data:  # Windows PowerShell's `>` writes UTF-16, which an edit would corrupt.
            raise cannot_change(path, "it is not UTF-8 text")
        self._encoding = "utf-8-sig" if data.startswith(codecs.BOM_UTF8) else "utf-8"
        self._newline = "\r\n" if data.count(b"\r\n") == data.count(b"\n") > 0 else "\n"
        text = data.decode(self._encoding, "surrogateescape").replace(self._newline, "\n")
        self.text = self._saved = text

    def save(self, root: Path) -> bool:
        if self.text == self._saved:
            return False
        if self.text:
            text = self.text.replace("\n", self._newline)
            data = text.encode(self._encoding, "surrogateescape")
            write_atomically(self.path, data, parents=True, keep_mode=True)
            return True
        self.path.unlink()
        with suppress(OSError):  # Up to the first folder that holds something else.
            for folder in self.path.parents:
                if root in folder.parents:
                    folder.rmdir()
        return True
