"""Opening and editing a request with the user's own `gh` or `glab`."""

import os
import re
import shlex
import shutil
import subprocess
from contextlib import suppress
from ipaddress import ip_address

from msgspec import Struct

from hutch.client.git.repository import Repository
from hutch.errors import Error, InvalidInput, Unavailable
from hutch.sharing.remotes import without_login

_URL = re.compile(r"(?P<scheme>[\w+]+)://(?:[^/]*@)?(?P<host>[^/:]+)(?::\d*)?/(?P<path>.*)")
_SCP_LIKE = re.compile(r"(?P<scheme>)(?:[^/@]+@)?(?P<host>[^/:]+):(?!//|:)(?P<path>.*)")
_REQUEST_URL = re.compile(r"https?://\S+/(?:pull|merge_requests)/\d+")
# These serve SSH on port 443, and no API.
_SSH_ONLY_HOSTS = {"ssh.github.com": "github.com", "altssh.gitlab.com": "gitlab.com"}
_SSH_SECONDS = 20


class PullRequest(Struct, frozen=True, kw_only=True):
    title: str
    description: str
    branch: str
    base: str | None
    """None is the forge's default branch."""
    commit: str
    notes: list[str] = []
    url: str | None = None
    autorun: list[str] = []
    """The changed files that run by themselves, such as hooks and CI files."""


class Forge:
    """Values are joined to their flags, so that none is taken for a flag."""

    def __init__(self, repository: Repository, remote: str, program: str | None) -> None:
        address = _address_of(repository, remote)
        found = _parsed(address)
        self._root = repository.root
        self._program = _program_for(found["host"] if found else "", program)
        self._where = [f"--repo={address}"] if found else []

    def create(self, request: PullRequest, draft: bool) -> str:
        if self._program == "gh":
            words = ["pr", "create", f"--head={request.branch}"]
            words += [f"--base={request.base}"] if request.base else []
        else:
            words = ["mr", "create", "--yes", f"--source-branch={request.branch}"]
            words += [f"--target-branch={request.base}"] if request.base else []
        done = self._run(*words, *(["--draft"] if draft else []), *self._texts(request))
        if done.returncode and "already exists" in done.stderr and _REQUEST_URL.search(done.stderr):
            request.notes.append("the branch is updated, but the description could not be")
            return _url_in(done.stderr)
        if done.returncode:
            raise Error(
                f"{request.branch} is pushed, but {self._program} opened no request: "
                + (done.stderr or done.stdout).strip(),
                hint=f"Check `{self._program} auth status`, then run this again.",
            )
        return _url_in(done.stdout)

    def update(self, request: PullRequest) -> str | None:
        """None if the branch has no open request."""
        if (number := self._open_request(request.branch)) is None:
            return None
        verb = ("pr", "edit") if self._program == "gh" else ("mr", "update")
        done = self._run(*verb, number, *self._texts(request))
        return None if done.returncode else _url_in(done.stdout)

    def _open_request(self, branch: str) -> str | None:
        """Given a branch's name, both programs would settle for a merged or a closed request."""
        if self._program == "gh":
            own = '--jq=.[] | select(.isCrossRepository | not) | "!\\(.number)"'
            words = ["pr", "list", f"--head={branch}", "--json=number,isCrossRepository", own]
        else:
            words = ["mr", "list", f"--source-branch={branch}"]
        found = re.search(r"(?m)^!(\d+)", self._run(*words).stdout)
        return found[1] if found else None

    def _texts(self, request: PullRequest) -> list[str]:
        flag = "--body" if self._program == "gh" else "--description"
        return [f"--title={request.title}", f"{flag}={request.description}"]

    def _run(self, *words: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            [self._program, *words, *self._where],
            cwd=self._root,
            # They run `git status`, which would otherwise write the index and so run a hook.
            env=os.environ | {"NO_COLOR": "1", "GIT_OPTIONAL_LOCKS": "0"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )


def _address_of(repository: Repository, remote: str) -> str:
    """The remote as a forge knows it. With `--repo`, the programs resolve no alias themselves."""
    address = repository.settings.get(f"remote.{remote}.url", remote)
    found = _parsed(address)
    if not (found and "." in found["host"]):
        # A short form that `insteadOf` expands. A full address that it rewrites leads to a mirror.
        expanded = repository.git("ls-remote", "--get-url", "--", remote)
        if other := _parsed(expanded):
            address, found = expanded, other
    if found and (not found["scheme"] or "ssh" in found["scheme"]):
        return f"ssh://git@{_ssh_host(repository, found['host'])}/{found['path'].lstrip('/')}"
    return without_login(address)


def _parsed(address: str) -> re.Match[str] | None:
    return _URL.fullmatch(address) or _SCP_LIKE.fullmatch(address)


def _ssh_host(repository: Repository, alias: str) -> str:
    """The host that the SSH config gives for a name. Asking makes no connection."""
    command = (
        os.environ.get("GIT_SSH_COMMAND")
        or repository.settings.get("core.sshcommand")
        or shlex.quote(os.environ.get("GIT_SSH", "ssh"))
    )
    host = alias
    with suppress(subprocess.TimeoutExpired):
        config = subprocess.run(
            ["sh", "-c", f'{command} "$@"', "ssh", "-G", "--", alias],
            cwd=repository.root,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_SSH_SECONDS,
        ).stdout
        if found := re.search(rb"(?m)^hostname ([\w.:-]+)$", config):
            host = found[1].decode()
    with suppress(ValueError):
        ip_address(host)
        return alias  # A login is kept under a name.
    return _SSH_ONLY_HOSTS.get(host, host)


def _url_in(output: str) -> str:
    return found[0] if (found := _REQUEST_URL.search(output)) else output.strip()


def _program_for(host: str, chosen: str | None) -> str:
    named = [each for forge, each in (("github", "gh"), ("gitlab", "glab")) if forge in host]
    if chosen not in (None, "gh", "glab"):
        raise InvalidInput(f"{chosen!r} is neither gh nor glab")
    candidates = [chosen] if chosen else named or ["gh", "glab"]
    for program in candidates:
        if shutil.which(program):
            return program
    raise Unavailable(
        f"a pull request needs {' or '.join(candidates)}, which is not installed",
        hint="Install it and log in. `hutch pr --dry-run` prints the description without it.",
    )
