"""One function for each kind of reference."""

import os
import subprocess
from collections.abc import Callable
from pathlib import Path

from hutch.errors import ConfigError, InvalidInput, Unavailable

_SECONDS = 120
"""A manager may wait for a fingerprint or a passphrase."""
_LARGEST = 100 << 10
"""The kernel takes no variable above 128 KB."""


class _Missing(Exception):
    """Holds what happened, and what to do about it."""


def check_source(source: str) -> None:
    scheme, _, rest = source.partition("://")
    if scheme not in _SOURCES:
        # Not quoted: it may be the secret itself.
        raise InvalidInput(
            "a secret is given by a reference, not by its value",
            hint=f"Start it with one of {', '.join(f'{each}://' for each in _SOURCES)}.",
        )
    form, has_two_parts = _SOURCES[scheme][1:]
    if not rest.strip() or "\0" in rest or (has_two_parts and not all(_two_parts(scheme, rest))):
        raise InvalidInput(f"{source!r} is not of the form {scheme}://{form}")


def resolve(name: str, source: str, cwd: Path | None = None) -> str:
    """The value of a reference. `cwd` is where relative paths start and commands run."""
    check_source(source)
    scheme, _, rest = source.partition("://")
    try:
        return _as_text(_SOURCES[scheme][0](rest, cwd or Path.cwd()))
    except _Missing as missing:
        what, hint = missing.args
        raise Unavailable(
            f"cannot get the secret {name} from {source}: {what}", hint=hint
        ) from None


def resolve_database(name: str, source: str, cwd: Path | None = None) -> str:
    from hutch.core.sql.urls import parse_database_url

    url = resolve(name, source, cwd).strip()
    try:
        parse_database_url(url)
    except InvalidInput as error:
        raise ConfigError(
            f"the URL of the database {name} {error.message}", hint=error.hint
        ) from None
    return url


def _as_text(value: bytes) -> str:
    value = value.removesuffix(b"\n").removesuffix(b"\r")
    if not value:
        raise _Missing("it is empty", "Give it a value, or take the secret out of the config.")
    try:
        if b"\0" not in value and len(value) <= _LARGEST:
            return value.decode()
    except UnicodeDecodeError:
        pass
    raise _Missing(f"it is not text of up to {_LARGEST >> 10} KB", "Encode it, say with base64.")


def _variable(name: str, _: Path) -> bytes:
    if name not in os.environ:
        raise _Missing(
            f"{name} is not set in the environment of this Hutch process",
            "Export it. An MCP client passes on few variables: "
            "name this one in the settings of its `hutch` server, or use another source.",
        )
    return os.fsencode(os.environ[name])


def _file(path: str, cwd: Path) -> bytes:
    try:
        with open(cwd / os.path.expanduser(path), "rb") as file:
            return file.read(_LARGEST + 3)
    except OSError as error:
        raise _Missing(error.strerror, "A relative path starts at the repository's top.") from None


def _command(script: str, cwd: Path) -> bytes:
    return _run(["sh", "-c", script], cwd)


def _one_password(reference: str, cwd: Path) -> bytes:
    return _run(["op", "read", "--no-newline", f"op://{reference}"], cwd)


def _vault(reference: str, cwd: Path) -> bytes:
    path, field = _two_parts("vault", reference)
    if "#" not in reference:  # Dagger's form leaves out the mount.
        path = f"{os.environ.get('VAULT_PATH_PREFIX') or 'secret'}/{path}"
    # With the user's VAULT_FORMAT=json, the value would come in quotes.
    return _run(["vault", "kv", "get", "-format=table", f"-field={field}", "--", path], cwd)


def _pass(name: str, cwd: Path) -> bytes:
    # By convention the first line is the password, and the rest are notes.
    entry = _run(["pass", "show", "--", name], cwd)
    store = Path(os.environ.get("PASSWORD_STORE_DIR") or Path.home() / ".password-store")
    if (store / name).is_dir() and not (store / f"{name}.gpg").exists():
        raise _Missing("it is a folder", "`pass ls` shows the entries.")
    return entry.partition(b"\n")[0]


def _keyring(reference: str, _: Path) -> bytes:
    import keyring
    from keyring.errors import KeyringError, NoKeyringError

    service, user = _two_parts("keyring", reference)
    try:
        value = keyring.get_password(service, user)
    except NoKeyringError:
        raise _Missing(
            "this process finds no system keyring",
            "On Linux it needs a Secret Service, and DBUS_SESSION_BUS_ADDRESS, "
            "which an MCP client may not pass on. Or use another source.",
        ) from None
    except KeyringError as error:
        raise _Missing(str(error), "Unlock the system keyring, or use another source.") from None
    if value is None:
        raise _Missing("there is no such entry", f"Store it: `keyring set {service} {user}`.")
    return value.encode()


def _two_parts(scheme: str, reference: str) -> tuple[str, str]:
    """Vault's field follows a `#`, or a `.` as container-use writes it."""
    mark = "/" if scheme == "keyring" else "#" if "#" in reference else "."
    first, _, second = reference.rpartition(mark)
    return first, second


def _run(argv: list[str], cwd: Path) -> bytes:
    try:
        done = subprocess.run(
            argv, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, timeout=_SECONDS
        )
    except FileNotFoundError:
        raise _Missing(f"`{argv[0]}` is not on PATH", f"Install {argv[0]}.") from None
    except subprocess.TimeoutExpired:
        raise _Missing(f"no answer in {_SECONDS} s", "Unlock it, then try again.") from None
    if done.returncode:
        complaint = done.stderr.decode(errors="replace").strip()[-500:]
        raise _Missing(
            f"it exited with status {done.returncode}" + (f": {complaint}" if complaint else ""),
            "Check that it works in your own terminal, and that you are signed in.",
        )
    return done.stdout


_SOURCES: dict[str, tuple[Callable[[str, Path], bytes], str, bool]] = {
    "env": (_variable, "NAME", False),
    "file": (_file, "PATH", False),
    "cmd": (_command, "COMMAND", False),
    "op": (_one_password, "VAULT/ITEM/FIELD", False),
    "vault": (_vault, "MOUNT/PATH#FIELD", True),
    "pass": (_pass, "NAME", False),
    "keyring": (_keyring, "SERVICE/USER", True),
}
