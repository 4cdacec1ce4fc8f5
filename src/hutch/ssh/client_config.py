"""The entry that makes ssh reach `*.hutch`, and its place in the user's ssh config."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from hutch.core.text import path_text
from hutch.errors import InvalidInput, Unavailable
from hutch.ssh.host_key import host_key, known_hosts
from hutch.util.files import write_atomically
from hutch.util.user_dirs import state_folder

INCLUDE = "Include ~/.ssh/hutch.conf"

_INCLUDED = re.compile(
    rb"^[ \t]*include[ \t=]+\"?~/\.ssh/hutch\.conf\"?[ \t\r]*(\n|\Z)", re.I | re.M
)
# A host's name goes to a shell between single quotes, and may come from a URL in a repository.
_HOSTS = """Host *.hutch "!*'*\""""


def settings() -> dict[str, str]:
    """They hold the present PATH and folders, since an editor may start ssh without them."""
    home = state_folder()
    host_key(home)
    folders = dict.fromkeys(filter(os.path.isabs, [*os.get_exec_path(), "/usr/bin", "/bin"]))
    variables = {"HUTCH_HOME": str(home), "PATH": os.pathsep.join(folders)}
    if config := os.environ.get("XDG_CONFIG_HOME"):
        variables["XDG_CONFIG_HOME"] = config
    assignments = (f"{name}={value}" for name, value in variables.items())
    program = shlex.join(["/usr/bin/env", *assignments, sys.executable, "-P", "-m", "hutch"])
    if not program.isprintable() or re.search(r'["\\]|\$\{', str(home)):
        raise InvalidInput(
            "ssh's config cannot hold a character of PATH, or of Hutch's state folder",
            hint="Use folders without quotes, backslashes or control characters in their names.",
        )
    return {
        "ProxyCommand": f"{program.replace('%', '%%')} ssh --stdio -- '%n'",
        "UserKnownHostsFile": '"{}"'.format(str(known_hosts(home)).replace("%", "%%")),
        "StrictHostKeyChecking": "yes",
        "HostKeyAlias": "any.hutch",
        "UpdateHostKeys": "no",
        "ForwardAgent": "no",
        "ForwardX11": "no",
    }


def entry() -> str:
    lines = [_HOSTS, *(f"    {name} {value}" for name, value in settings().items())]
    return "".join(f"{line}\n" for line in lines)


def ssh_command(host: str, argv: tuple[str, ...], *, terminal: bool) -> list[str]:
    """It needs no entry in the user's config, and reads none."""
    options = [f"-o{name}={value}" for name, value in settings().items()]
    remote = [shlex.join(argv)] if argv else []
    mode = ["-t", "-oLogLevel=ERROR"] if terminal else ["-T"]
    return [_ssh(), "-F", "none", *options, *mode, "--", host, *remote]


def is_known_to_ssh(host: str) -> bool:
    shown = subprocess.run([_ssh(), "-G", host], stdin=subprocess.DEVNULL, capture_output=True)
    return bool(re.search(rb"^proxycommand .*hutch.* ssh .*--stdio", shown.stdout, re.M))


def install() -> list[Path]:
    """Returns the files that changed. The line goes first, where no `Host` encloses it."""
    config, own, text = *_files(), os.fsencode(f"# Written by `hutch ssh --install`.\n{entry()}")
    config.parent.mkdir(0o700, exist_ok=True)
    changed = _write(own, text)
    if not _INCLUDED.search(old := _read(config)):
        try:
            changed += _write(config, f"{INCLUDE}\n".encode() + old)
        except OSError as error:
            raise Unavailable(
                f"cannot change {path_text(str(config))}: {error.strerror}",
                hint=f"Add `{INCLUDE}` as its first line.",
            ) from None
    return changed


def uninstall() -> list[Path]:
    """Returns the files that changed."""
    config, own = _files()
    changed = []
    if (new := _INCLUDED.sub(b"", old := _read(config))) != old:
        _write(config, new) if new or config.is_symlink() else config.unlink()
        changed.append(config)
    if own.exists():
        own.unlink()
        changed.append(own)
    return changed


def _files() -> tuple[Path, Path]:
    return Path.home() / ".ssh/config", Path.home() / ".ssh/hutch.conf"


def _read(path: Path) -> bytes:
    return path.read_bytes() if path.exists() else b""


def _write(path: Path, contents: bytes) -> list[Path]:
    """Links stay, and so does the mode. ssh refuses a file that others can write."""
    if _read(path) == contents:
        return []
    target = path.resolve()
    if not target.exists():
        target.touch(0o600)
    status = target.stat()
    if status.st_nlink > 1 or status.st_uid != os.geteuid():
        target.write_bytes(contents)
    else:
        write_atomically(target, contents, keep_mode=True, durably=True)
    return [path]


def _ssh() -> str:
    if found := shutil.which("ssh"):
        return found
    raise Unavailable("there is no program `ssh`", hint="Install OpenSSH's client.")
