"""The user's logins to registries, where skopeo's own handling of them is not enough."""

import base64
import json
import os
import subprocess
from contextlib import suppress
from pathlib import Path

from hutch.core.image_names import RegistryName

_HELPER_SECONDS = 120
_CERTIFICATES = ("~/.config/containers/certs.d", "/etc/containers/certs.d", "/etc/docker/certs.d")


def stored_login(name: RegistryName) -> bytes | None:
    """An auth file with the login for this image's registry, if Docker's `credsStore` has one."""
    folder = Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker")
    # Without a login the registry decides, and says so if it needs one.
    with suppress(OSError, ValueError, LookupError, TypeError, subprocess.SubprocessError):
        settings = json.loads((folder / "config.json").read_bytes())
        for server in settings["auths"]:
            if _matches(server, name) and server not in settings.get("credHelpers", ()):
                login = _get_credentials(settings["credsStore"], server)
                return json.dumps({"auths": {server: login}}).encode()
    return None


def copy_authorities(name: RegistryName, target: Path) -> None:
    """Copy the CA certificates that skopeo would use for a registry, without the client's own."""
    for top in _CERTIFICATES:
        folder = Path(os.path.expanduser(top), name.repository.partition("/")[0])
        if os.path.isdir(folder):
            for file in folder.glob("*.crt"):
                (target / file.name).write_bytes(file.read_bytes())
            return


def _matches(server: str, name: RegistryName) -> bool:
    host = server.split("://")[-1].partition("/")[0]
    # Docker files the default registry's login under the address of its first API.
    if server.endswith("/v1/") and host.startswith("index."):
        return name.host in (None, host, host.removeprefix("index."))
    return name.host is not None and host == name.repository.partition("/")[0]


def _get_credentials(store: str, server: str) -> dict[str, str]:
    answer = subprocess.run(
        [f"docker-credential-{store}", "get"],
        input=server.encode(),
        capture_output=True,
        check=True,
        timeout=_HELPER_SECONDS,
    )
    login = json.loads(answer.stdout)
    if login["Username"] == "<token>":
        return {"auth": base64.b64encode(b"<token>:").decode(), "identitytoken": login["Secret"]}
    return {"auth": base64.b64encode(f"{login['Username']}:{login['Secret']}".encode()).decode()}
