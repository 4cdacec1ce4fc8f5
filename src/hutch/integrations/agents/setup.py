"""Setting up an agent to work through Hutch, and undoing that."""

import os
import shutil
import sys
from collections.abc import Sequence
from contextlib import suppress
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import NamedTuple

from hutch.client.git.repository import Repository
from hutch.errors import ConfigError, NotFound, Refused
from hutch.integrations.agents import allowed_repositories, settings
from hutch.integrations.agents.catalogue import AGENTS
from hutch.integrations.agents.own_files import mark_own, own_files
from hutch.integrations.agents.plan import Plan
from hutch.integrations.agents.rules import has_rules, with_rules, without_rules
from hutch.integrations.agents.settings import AppliedSetting, Setting
from hutch.integrations.agents.text_file import TextFile
from hutch.integrations.agents.undo import (
    Change,
    UndoRecord,
    read_record,
    record_path,
    undone,
    write_record,
)

# Agents pass few variables on, and these say where the state and the user's bounds are.
_FORWARDED_VARIABLES = ("HUTCH_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME")


class SetupResult(NamedTuple):
    title: str
    changed: list[Path]
    notes: list[str]


def set_up(
    root: Path, agent: str, *, host_tools: bool = False, remove: bool = False
) -> SetupResult:
    """Every file is read and parsed before the first is written."""
    _check_agent(agent)
    widest = _plan(root, agent, confined=True)
    wanted = (
        Plan(agent, root, [], {}, False) if remove else _plan(root, agent, confined=not host_tools)
    )
    edits, notes = _Edits(Repository.discover(root)), list(wanted.notes)
    for path in dict.fromkeys([*widest.settings, *widest.obsolete_settings]):
        possible, record = widest.settings.get(path, []), read_record(record_path(agent, path))
        earlier = [each.setting for each in record.applied] if record else []
        if path in widest.obsolete_settings and not all(each.project for each in earlier):
            notes.append(widest.obsolete_settings[path])
        if record or path in wanted.settings:
            edits.change_settings(path, agent, record, wanted.settings.get(path, []))
        elif remove and possible:
            own = [AppliedSetting(each, 0) for each in possible if each.is_own]
            if own and "hutch" in (edits.file(path).text or ""):  # A colleague has set it up.
                edits.change_settings(path, agent, UndoRecord(False, own), [])
        else:
            continue
        if not wanted.confined:
            notes += _what_remains(edits.file(path), path, possible, remove=remove)
    in_use = [path.resolve() for path in widest.rules]
    for path in widest.obsolete_rules:
        if edits.is_inside(path) and path.resolve() not in in_use and has_rules(path):
            edits.change_rules(path, agent, "", wanted=False)
    for path, front_matter in widest.rules.items():
        edits.change_rules(path, agent, front_matter, wanted=path in wanted.rules)
    changed = edits.save()
    if remove:
        allowed_repositories.unregister(root, agent)
    else:
        allowed_repositories.register(root, agent)
    return SetupResult(AGENTS[agent].title, changed, notes)


def _check_agent(name: str) -> None:
    if name in AGENTS:
        return
    near = get_close_matches("".join(filter(str.isalnum, name.lower())), AGENTS, n=1)
    raise NotFound(
        f"there is no set-up for {name!r}",
        hint=f"Did you mean {near[0]}?" if near else f"The agents are: {', '.join(AGENTS)}.",
    )


def _plan(root: Path, agent: str, *, confined: bool) -> Plan:
    variables = {
        name: os.path.abspath(os.path.expanduser(os.environ[name]))
        for name in _FORWARDED_VARIABLES
        if os.environ.get(name)
    }
    plan = Plan(agent, root, _program(), variables, confined)
    if not confined:
        plan.notes.append(
            "It keeps its own shell and editor on this machine, and can open every environment."
        )
    AGENTS[agent].add_to_plan(plan)
    return plan


def _program() -> list[str]:
    """How to start Hutch: plain `hutch` if that always works, so that the files can be shared."""
    script = Path(sys.executable).with_name("hutch")
    found = shutil.which("hutch")
    activated = os.environ.get("VIRTUAL_ENV") == sys.prefix
    # The folder is resolved and not the file, since pipx links to a virtual environment.
    in_venv = found and Path(found).parent.resolve().parent.joinpath("pyvenv.cfg").exists()
    if found and not (activated or in_venv) and (not script.exists() or script.samefile(found)):
        return ["hutch"]
    return [str(script)] if script.exists() else [sys.executable, "-P", "-m", "hutch"]


def _what_remains(
    file: TextFile, path: Path, possible: list[Setting], *, remove: bool
) -> list[str]:
    """Notes on what the file had before the set-up, and still has."""
    left = [each for each in possible if settings.is_present(path, file.text or "", each)]
    notes = []
    if limits := [each.label for each in left if each.confines and not each.is_own]:
        notes.append(f"{path} still has {', '.join(limits)}, which this set-up did not add.")
    if remove and any(each.kind == "entry" for each in left):
        notes.append(f"{path} named Hutch before this set-up. Another --remove takes that out.")
    return notes


class _Edits:
    """Changes to files, which are held in memory until `save`."""

    def __init__(self, repository: Repository) -> None:
        self._repository = repository
        self._files: dict[Path, TextFile] = {}
        self._originals: dict[Path, str | None] = {}
        self._records: dict[Path, UndoRecord | None] = {}

    def is_inside(self, path: Path) -> bool:
        return path.resolve().is_relative_to(self._repository.root)

    def file(self, path: Path) -> TextFile:
        real = path.resolve()
        if path.is_relative_to(self._repository.root) and not self.is_inside(path):
            raise Refused(
                f"{path} leads out of the repository, to {real}",
                hint="Replace the link with a file, and try again. Nothing was changed.",
            )
        if real not in self._files:
            self._files[real] = TextFile(real, self._repository)
        return self._files[real]

    def change_settings(
        self, path: Path, agent: str, record: UndoRecord | None, wanted: list[Setting]
    ) -> None:
        """Make `wanted` the only settings of Hutch's, beside those for other repositories."""
        file, record_at = self.file(path), record_path(agent, path)
        current, earlier = file.text or "", record.applied if record else []
        others = [
            each.setting
            for each in earlier
            if each.setting.project not in (None, str(self._repository.root))
            and settings.is_present(path, current, each.setting)
        ]
        wanted = [*others, *wanted]
        original = _without_settings(path, file, record) if record else file.text
        self._originals[file.path], self._records[record_at] = original, None
        if not wanted:
            file.text = original
            return
        afresh, applied = settings.apply(path, original or "", wanted)
        # An edit in place keeps the keys that the user has added to Hutch's entry.
        unwanted = settings.not_among(earlier, wanted)
        file.text = settings.revert(path, settings.apply(path, current, wanted)[0], unwanted)
        if unwanted and settings.meaning(path, afresh) == settings.meaning(path, file.text):
            file.text = afresh
        if applied:
            self._records[record_at] = UndoRecord.of(original, file.text, applied)

    def change_rules(self, path: Path, agent: str, front_matter: str, *, wanted: bool) -> None:
        file = self.file(path)
        current = file.text or ""
        edit = partial(with_rules, path, agent=agent, front_matter=front_matter)
        revert = partial(without_rules, front_matter=front_matter)
        text = edit(current, wanted=wanted)
        record_at = record_path("rules", file.path)
        original = file.text
        if revert(current) != current:
            record = self._records.get(record_at) or read_record(record_at)
            if not (change := record and record.change):
                known = revert(file.committed or current)
                change = Change(known, edit(known, wanted=True))
            original = undone(current, change, revert, str.split)
            if not original and not (record.existed if record else file.committed == ""):
                original = None
        has_readers = revert(text) != text
        file.text = text if has_readers else original
        self._originals[file.path] = original
        self._records[record_at] = UndoRecord.of(original, text, []) if has_readers else None

    def save(self) -> list[Path]:
        """Returns the files that changed. A record outlasts the change that it describes."""
        root = self._repository.root
        was_own = own_files(root)
        for path, record in self._records.items():
            if record:
                write_record(path, record)
        changed = [file.path for file in self._files.values() if file.save()]
        for path, record in self._records.items():
            if not record:
                path.unlink(missing_ok=True)
        own = {
            path: path in was_own or file.committed in (file.saved, self._originals[path])
            for path, file in self._files.items()
            if path in self._originals and self.is_inside(path)
        }
        mark_own(root, own)
        return changed


def _without_settings(path: Path, file: TextFile, record: UndoRecord) -> str | None:
    """The file's text without the set-up. None if nothing else has ever been in it."""
    if file.text is None:
        return None
    revert = partial(settings.revert, path, applied=record.applied)
    change = record.change or _likely_change(path, file, record.applied)
    text = undone(file.text, change, revert, partial(settings.meaning, path))
    was_blank = record.existed and change.original.strip() in ("", "{}")
    return None if text.strip() in ("", "{}") and not was_blank else text


def _likely_change(path: Path, file: TextFile, applied: Sequence[AppliedSetting]) -> Change:
    """Where no copy was kept, the last commit may have the comments that a set-up replaced."""
    for text in filter(None, (file.committed, file.text)):
        with suppress(ConfigError):
            original = settings.revert(path, text, applied) if "hutch" in text else text
            written, _ = settings.apply(path, original, [each.setting for each in applied])
            return Change(original, written)
    return Change(file.text or "", "")
