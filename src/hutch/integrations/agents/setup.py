"""Setting an agent up to work through Hutch, and undoing that."""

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

from hutch.client.git.repository import Repository
from hutch.errors import NotFound, Refused
from hutch.integrations.agents import allowed_repositories
from hutch.integrations.agents.catalogue import AGENTS, Plan
from hutch.integrations.agents.documents import parse, unusable
from hutch.integrations.agents.rules import with_rules
from hutch.integrations.agents.settings import Made, Setting, reconcile
from hutch.util.files import save_file
from hutch.util.user_dirs import state_folder

# Agents pass few variables on, and these say where the state and the user's bounds are.
_PASSED_ON = ("HUTCH_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME")
_ALIASES = {"claudecode": "claude", "geminicli": "gemini", "q": "amazonq", "code": "vscode"}
_LARGEST_FILE = 1 << 20


class Outcome(NamedTuple):
    title: str
    changed: list[Path]
    notes: list[str]


class _Receipt(msgspec.Struct):
    """What was done to one file for one agent, so that only that is undone."""

    made: list[Made]
    existed: bool


def set_up(
    repository: Repository, agent: str, *, strict: bool = False, remove: bool = False
) -> Outcome:
    """Every file is read and understood before the first is written."""
    agent = _known(agent)
    widest = _plan(repository, agent, strict=True)
    wanted = Plan(agent, repository.root, [], {}, False)
    if not remove:
        wanted = _plan(repository, agent, strict=strict)
    files: dict[Path, _File] = {}
    receipts: dict[Path, _Receipt] = {}

    def file(path: Path) -> "_File":
        real = path.resolve()
        if path.is_relative_to(repository.root) and not real.is_relative_to(repository.root):
            raise Refused(
                f"{path} leads out of the repository, to {real}",
                hint="Replace the link with a file, and try again. Nothing was changed.",
            )
        return files.setdefault(real, _File(real))

    for path, possible in widest.settings.items():
        receipt = _read_receipt(agent, path)
        if receipt or remove or path in wanted.settings:
            settings = wanted.settings.get(path, [])
            receipts[path] = _change_settings(file(path), receipt, possible, settings)
    for path, front_matter in (dict.fromkeys(widest.unread_rules, "") | widest.rules).items():
        rules = file(path)
        rules.text = with_rules(
            path, rules.text, agent, wanted=path in wanted.rules, front_matter=front_matter
        )
    for path, receipt in receipts.items():
        _write_receipt(agent, path, receipt)
    changed = [each.path for each in files.values() if each.save(repository.root)]
    if remove:
        allowed_repositories.unregister(repository, agent)
    else:
        allowed_repositories.register(repository, agent)
    return Outcome(AGENTS[agent].title, changed, wanted.notes)


def _known(name: str) -> str:
    plain = "".join(filter(str.isalnum, name.lower()))
    if (agent := _ALIASES.get(plain, plain)) in AGENTS:
        return agent
    near = get_close_matches(plain, AGENTS, n=1)
    raise NotFound(
        f"there is no set-up for {name!r}",
        hint=f"Did you mean {near[0]}?" if near else f"The agents are: {', '.join(AGENTS)}.",
    )


def _plan(repository: Repository, agent: str, *, strict: bool) -> Plan:
    variables = {
        name: os.path.abspath(os.path.expanduser(os.environ[name]))
        for name in _PASSED_ON
        if os.environ.get(name)
    }
    plan = Plan(agent, repository.root, _program(), variables, strict)
    AGENTS[agent].fill(plan)
    return plan


def _program() -> list[str]:
    """The bare name where it will always be found, so that the project's files can be shared."""
    script = Path(sys.executable).with_name("hutch")
    found = shutil.which("hutch")
    activated = os.environ.get("VIRTUAL_ENV") == sys.prefix
    if found and not activated and (not script.exists() or script.samefile(found)):
        return ["hutch"]
    return [str(script)] if script.exists() else [sys.executable, "-P", "-m", "hutch"]


def _change_settings(
    file: "_File", receipt: _Receipt | None, possible: list[Setting], wanted: list[Setting]
) -> _Receipt:
    document = parse(file.path, file.text)
    before = document.text()
    if receipt is None:  # Perhaps a colleague set it up. What names Hutch is Hutch's.
        made = [] if wanted else [Made(each, 0) for each in possible if _names_hutch(each)]
        receipt = _Receipt(made, existed=bool(wanted) and file.path.exists())
    receipt.made = reconcile(file.path, document, receipt.made, wanted)
    if document.text() != before:
        emptied = document.text().strip() in ("", "{}") and not receipt.existed
        file.text = "" if emptied else document.text()
    return receipt


def _names_hutch(setting: Setting) -> bool:
    return "hutch" in f"{setting.keys}{setting.value}"


def _receipt_path(agent: str, path: Path) -> Path:
    return state_folder() / "setups" / f"{agent}-{hashlib.sha256(bytes(path)).hexdigest()}.json"


def _read_receipt(agent: str, path: Path) -> _Receipt | None:
    with suppress(FileNotFoundError, msgspec.DecodeError):
        return msgspec.json.decode(_receipt_path(agent, path).read_bytes(), type=_Receipt)
    return None


def _write_receipt(agent: str, path: Path, receipt: _Receipt) -> None:
    if receipt.made:
        save_file(_receipt_path(agent, path), msgspec.json.encode(receipt))
    else:
        _receipt_path(agent, path).unlink(missing_ok=True)


class _File:
    """A text file that keeps its byte-order mark, its line endings and its mode."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if path.exists() and (not path.is_file() or path.stat().st_size > _LARGEST_FILE):
            raise unusable(path, "it is not a file of settings")
        data = path.read_bytes() if path.exists() else b""
        self._encoding = "utf-8-sig" if data.startswith(codecs.BOM_UTF8) else "utf-8"
        self._newline = "\r\n" if data.count(b"\r\n") == data.count(b"\n") > 0 else "\n"
        text = data.decode(self._encoding, "surrogateescape").replace(self._newline, "\n")
        self.text = self._saved = text

    def save(self, root: Path) -> bool:
        if self.text == self._saved:
            return False
        if self.text:
            text = self.text.replace("\n", self._newline)
            save_file(self.path, text.encode(self._encoding, "surrogateescape"))
            return True
        self.path.unlink()
        with suppress(OSError):  # Up to the first folder that holds something else.
            for folder in self.path.parents:
                if root in folder.parents:
                    folder.rmdir()
        return True
