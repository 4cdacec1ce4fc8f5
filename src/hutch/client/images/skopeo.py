"""Running skopeo, which speaks to registries, and turning its failures into errors."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile

from hutch.client.images.logins import stored_login
from hutch.client.images.registry_proxy import registry_proxy
from hutch.core.config import Network
from hutch.core.image_names import RegistryName
from hutch.core.network.addresses import is_loopback
from hutch.errors import Damaged, Error, NotFound, Refused, Unavailable

_POLICIES = ("~/.config/containers/policy.json", "/etc/containers/policy.json")
_POLL_SECONDS = 0.02


class Skopeo:
    def __init__(self, registry: RegistryName | None = None) -> None:
        if not shutil.which("skopeo"):
            install = "brew install skopeo" if sys.platform == "darwin" else "apt install skopeo"
            raise Unavailable("that needs skopeo, which is not installed", hint=f"Run `{install}`.")
        self._registry = registry
        self.variables = dict(os.environ)
        if os.path.exists("/run/containers") and not os.access("/run/containers", os.X_OK):
            # skopeo would look for logins in root's folder, and give up.
            self.variables.setdefault("XDG_RUNTIME_DIR", os.path.expanduser("~/.config"))

    def manifest(self, name: RegistryName, seconds: int = 120) -> bytes:
        return self._run(
            [f"--command-timeout={seconds}s", "inspect", "--raw", *self._tls(), f"docker://{name}"]
        )

    def pull(self, name: RegistryName, layout: Path, on_poll: Callable[[], object]) -> None:
        options = [
            "--retry-times=2",
            "--remove-signatures",
            "--dest-oci-accept-uncompressed-layers",
        ]
        self._copy([*options, *self._tls("src-"), f"docker://{name}", "oci:.:it"], layout, on_poll)

    def push(self, layout: Path, destination: str) -> str:
        """Returns the digest of what was written."""
        self._copy(["--digestfile=digest", *self._tls("dest-"), "oci:.", destination], layout)
        return (layout / "digest").read_text().strip()

    def _copy(
        self, arguments: list[str], folder: Path, on_poll: Callable[[], object] | None = None
    ) -> None:
        has_policy = any(os.path.exists(os.path.expanduser(file)) for file in _POLICIES)
        policy = [] if has_policy else ["--insecure-policy"]
        self._run([*policy, "copy", "--quiet", *arguments], folder, on_poll)

    def _tls(self, side: str = "") -> list[str]:
        """As for Docker, a registry on this machine needs no certificate."""
        is_local = self._registry and is_loopback((self._registry.host or "").strip("[]"))
        return [f"--{side}tls-verify=false"] if is_local else []

    def _run(
        self,
        arguments: list[str],
        folder: Path | None = None,
        on_poll: Callable[[], object] | None = None,
    ) -> bytes:
        with subprocess.Popen(
            ["skopeo", *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=self.variables,
            cwd=folder,
        ) as process:
            try:
                output, stderr = _wait(process, on_poll)
            finally:
                process.kill()
        if process.returncode:
            raise _error_for(stderr.decode(errors="replace"), self._registry)
        return output


@contextmanager
def skopeo_for(name: RegistryName, rules: Network | None = None) -> Iterator[Skopeo]:
    """With the user's login for this registry, and within `rules` if there are any."""
    skopeo = Skopeo(name)
    with ExitStack() as stack:
        if rules:
            skopeo.variables |= stack.enter_context(registry_proxy(rules))
        if login := stored_login(name):
            file = stack.enter_context(NamedTemporaryFile(buffering=0))
            file.write(login)
            skopeo.variables["REGISTRY_AUTH_FILE"] = file.name
        yield skopeo


def _wait(
    process: subprocess.Popen[bytes], on_poll: Callable[[], object] | None
) -> tuple[bytes, bytes]:
    while on_poll:
        try:
            return process.communicate(timeout=_POLL_SECONDS)
        except subprocess.TimeoutExpired:
            on_poll()
    return process.communicate()


def _error_for(stderr: str, name: RegistryName | None) -> Error:
    logged = re.findall(r'level=fatal msg="(.*)"', stderr)
    detail = re.sub(r"\\n|\s+", " ", logged[-1] if logged else stderr).replace('\\"', '"').strip()
    if name is None:
        return Error(detail)
    host = name.repository.partition("/")[0] if name.host else ""
    registry, details = f"the registry {host}".strip(), f"skopeo said: {detail}"
    # What the user chose as a name must not decide the diagnosis.
    words = re.sub(rf"\S*{re.escape(name.path)}[:@/]\S*|\S*/{re.escape(name.path)}", "", detail)

    def error(kind: type[Error], message: str, hint: str) -> Error:
        return kind(message, hint=f"{hint}\n{details}")

    if re.search("(?i)digest did not match", words):
        return error(Damaged, f"{registry} sent damaged data", "Try again.")
    if re.search("manifest unknown|name unknown|404 ", words):
        return error(NotFound, f"{registry} has no such image", "Check the name and the tag.")
    if re.search("invalid username|unauthorized|authentication req|denied|40[13] ", words):
        return error(Refused, *_login_failure(registry, host, "invalid username" in words))
    if re.search("toomanyrequests|too many req", words):
        return error(Unavailable, f"{registry} limits pulls", "Log in, or wait.")
    if re.search("x509|certificate|HTTPS client", words):
        hint = "Put its authority in ~/.config/containers/certs.d, or list it in registries.conf."
        return error(Unavailable, f"{registry} has no valid TLS", hint)
    if re.search("dial tcp|no such host|timeout|deadline|proxyconnect|EOF|reset by|pinging", words):
        return error(Unavailable, f"{registry} cannot be reached", "Check the network.")
    return Unavailable(f"{registry} failed", hint=details)


def _login_failure(registry: str, host: str, was_tried: bool) -> tuple[str, str]:
    hint = f"Run `{f'docker login {host}'.strip()}`, or `skopeo login`."
    if was_tried:
        return f"{registry} refused the login", hint
    return f"{registry} wants a login that may use it", f"{hint} Some say this of a missing image."
