"""Looking up the values of secrets, with one function for each scheme of reference."""

import os
import subprocess
from collections.abc import Callable
from pathlib import Path

from hutch.core.secret_references import parse_reference, split_location
from hutch.core.sql.urls import parse_database_url
from hutch.errors import ConfigError, InvalidInput, Unavailable

_TIMEOUT_SECONDS = 120
"""A password manager may wait for a fingerprint or a passphrase."""
_MAX_BYTES = 100 << 10
"""The kernel takes no variable above 128 KB."""


class _LookupFailed(Exception):
    """Its arguments are what went wrong and a hint."""


def resolve(name: str, source: str, cwd: Path | None = None) -> str:
    """The value of a reference. `cwd` is where relative paths start and commands run."""
    scheme, location = parse_reference(source)
    try:
        return _as_text(_RESOLVERS[scheme](location, cwd or Path.cwd()))
    except _LookupFailed as failure:
        reason, hint = failure.args
        raise Unavailable(
            f"cannot get the secret {name} from {source}: {reason}", hint=hint
        ) from None


def resolve_database(name: str, source: str, cwd: Path | None = None) -> str:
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
        raise _LookupFailed("it is empty", "Give it a value, or take the secret out of the config.")
    try:
        if b"\0" not in value and len(value) <= _MAX_BYTES:
            return value.decode()
    except UnicodeDecodeError:
        pass
    raise _LookupFailed(
        f"it is not text of up to {_MAX_BYTES >> 10} KB", "Encode it, say with base64."
    )


def _variable(name: str, _: Path) -> bytes:
    if name not in os.environ:
        raise _LookupFailed(
            f"{name} is not set in the environment of this Hutch process",
            "Export it. An MCP client passes on few variables: "
            "name this one in the settings of its `hutch` server, or use another source.",
        )
    return os.fsencode(os.environ[name])


def _file(path: str, cwd: Path) -> bytes:
    try:
        with open(cwd / os.path.expanduser(path), "rb") as file:
            return file.read(_MAX_BYTES + 3)
    except OSError as error:
        raise _LookupFailed(
            error.strerror, "A relative path starts at the repository's top."
        ) from None


def _dotenv(location: str, cwd: Path) -> bytes:
    from hutch.client.config.compose.dotenv import values_in
    from hutch.client.config.documents import read_document

    path, name = split_location("dotenv", location)
    try:
        values = values_in(read_document(cwd / os.path.expanduser(path), path))
    except ConfigError as error:
        raise _LookupFailed(error.message, error.hint) from None
    if name not in values:
        raise _LookupFailed(f"the file does not set {name}", f"Add a line `{name}=...` to it.")
    return values[name].encode()


def _command(script: str, cwd: Path) -> bytes:
    return _run(["sh", "-c", script], cwd)


def _one_password(reference: str, cwd: Path) -> bytes:
    return _run(["op", "read", "--no-newline", f"op://{reference}"], cwd)


def _vault(reference: str, cwd: Path) -> bytes:
    path, field = split_location("vault", reference)
    if "#" not in reference:  # Dagger's form leaves out the mount.
        path = f"{os.environ.get('VAULT_PATH_PREFIX') or 'secret'}/{path}"
    # With the user's VAULT_FORMAT=json, the value would come in quotes.
    return _run(["vault", "kv", "get", "-format=table", f"-field={field}", "--", path], cwd)


def _pass(name: str, cwd: Path) -> bytes:
    # By convention the first line is the password, and the rest are notes.
    entry = _run(["pass", "show", "--", name], cwd)
    store = Path(os.environ.get("PASSWORD_STORE_DIR") or Path.home() / ".password-store")
    if (store / name).is_dir() and not (store / f"{name}.gpg").exists():
        raise _LookupFailed("it is a folder", "`pass ls` shows the entries.")
    return entry.partition(b"\n")[0]


def _keyring(reference: str, _: Path) -> bytes:
    import keyring
    from keyring.errors import KeyringError, NoKeyringError

    service, user = split_location("keyring", reference)
    try:
        value = keyring.get_password(service, user)
    except NoKeyringError:
        raise _LookupFailed(
            "this process finds no system keyring",
            "On Linux it needs a Secret Service, and DBUS_SESSION_BUS_ADDRESS, "
            "which an MCP client may not pass on. Or use another source.",
        ) from None
    except KeyringError as error:
        raise _LookupFailed(
            str(error), "Unlock the system keyring, or use another source."
        ) from None
    if value is None:
        raise _LookupFailed("there is no such entry", f"Store it: `keyring set {service} {user}`.")
    return value.encode()


def _terminal_for_gpg() -> dict[str, str]:
    """gpg finds the terminal for its prompt by its input, which a source must not read from."""
    terminal = next((os.ttyname(each) for each in (0, 2, 1) if os.isatty(each)), None)
    is_set = os.path.exists(os.environ.get("GPG_TTY", ""))
    return {"GPG_TTY": terminal} if terminal and not is_set else {}


def _run(argv: list[str], cwd: Path) -> bytes:
    try:
        done = subprocess.run(
            argv,
            cwd=cwd,
            env=os.environ | _terminal_for_gpg(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_TIMEOUT_SECONDS,
        )
    except FileNotFoundError:
        raise _LookupFailed(f"`{argv[0]}` is not on PATH", f"Install {argv[0]}.") from None
    except subprocess.TimeoutExpired:
        raise _LookupFailed(
            f"no answer in {_TIMEOUT_SECONDS} s", "Unlock it, then try again."
        ) from None
    if done.returncode:
        stderr = done.stderr.decode(errors="replace").strip()[-500:]
        raise _LookupFailed(
            f"it exited with status {done.returncode}" + (f": {stderr}" if stderr else ""),
            "Check that it works in your own terminal, and that you are signed in.",
        )
    return done.stdout


_RESOLVERS: dict[str, Callable[[str, Path], bytes]] = {
    "env": _variable,
    "file": _file,
    "dotenv": _dotenv,
    "cmd": _command,
    "op": _one_password,
    "vault": _vault,
    "pass": _pass,
    "keyring": _keyring,
}
