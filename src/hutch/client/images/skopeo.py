"""Running skopeo, which speaks to registries, and turning its failures into errors."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryDirectory

from hutch.client.host.destinations import check_destination
from hutch.client.images.agent_access import lends_login, login_not_lent
from hutch.client.images.connect_filter import NoFilter, Process, filtered
from hutch.client.images.credential_helpers import forwarded_helpers
from hutch.client.images.logins import copy_authorities, stored_login
from hutch.client.images.macos_sandbox import sandbox_command
from hutch.client.images.redirects import RedirectRules
from hutch.client.images.registry_proxy import PROXY_HINT, Check, RegistryProxy, registry_proxy
from hutch.core.config import Network
from hutch.core.image_names import RegistryName
from hutch.core.network.addresses import WEB_PORTS, is_loopback
from hutch.core.network.rules import ANY_PORT
from hutch.errors import Damaged, Error, NotFound, Refused, Unavailable

_POLICIES = ("~/.config/containers/policy.json", "/etc/containers/policy.json")
_POLL_SECONDS = 0.02


class Skopeo:
    def __init__(self, registry: RegistryName | None = None, *, for_agent: bool = False) -> None:
        if not shutil.which("skopeo"):
            install = "brew install skopeo" if sys.platform == "darwin" else "apt install skopeo"
            raise Unavailable("that needs skopeo, which is not installed", hint=f"Run `{install}`.")
        self._registry = registry
        self._for_agent = for_agent
        self.proxy: RegistryProxy | None = None
        self.loopback_ports: Collection[int] = ()
        """What stays open on this machine where connections cannot be checked one by one."""
        self.anonymous_certificates: Path | None = None
        """Set to use no login: a folder with the registry's CAs, and no client certificate."""
        self.variables = dict(os.environ)
        if os.path.exists("/run/containers") and not os.access("/run/containers", os.X_OK):
            # skopeo would look for logins in root's folder, and give up.
            self.variables.setdefault("XDG_RUNTIME_DIR", os.path.expanduser("~/.config"))

    def manifest(self, name: RegistryName, seconds: int = 120) -> bytes:
        return self._run(
            [
                f"--command-timeout={seconds}s",
                "inspect",
                "--raw",
                *self._access(),
                f"docker://{name}",
            ]
        )

    def pull(self, name: RegistryName, layout: Path, on_poll: Callable[[], object]) -> None:
        options = [
            "--retry-times=2",
            "--remove-signatures",
            "--dest-oci-accept-uncompressed-layers",
        ]
        self._copy(
            [*options, *self._access("src-"), f"docker://{name}", "oci:.:it"], layout, on_poll
        )

    def download(self, name: RegistryName, folder: Path) -> None:
        """Any artifact's blobs, unconverted, each in a file that is named by its digest."""
        options = ["--retry-times=2", "--remove-signatures", *self._access("src-")]
        self._copy([*options, f"docker://{name}", f"dir:{folder}"], folder)

    def push(self, layout: Path, destination: str) -> str:
        """Returns the digest of what was written."""
        self._copy(["--digestfile=digest", *self._access("dest-"), "oci:.", destination], layout)
        return (layout / "digest").read_text().strip()

    def _copy(
        self, arguments: list[str], folder: Path, on_poll: Callable[[], object] | None = None
    ) -> None:
        has_policy = any(os.path.exists(os.path.expanduser(file)) for file in _POLICIES)
        policy = [] if has_policy else ["--insecure-policy"]
        self._run([*policy, "copy", "--quiet", *arguments], folder, on_poll)

    @property
    def _is_local(self) -> bool:
        return self._registry is not None and is_loopback((self._registry.host or "").strip("[]"))

    def _access(self, side: str = "") -> list[str]:
        """As for Docker, a registry on this machine needs no certificate."""
        options = ["tls-verify=false"] if self._is_local else []
        if self.anonymous_certificates:
            options += "no-creds", f"cert-dir={self.anonymous_certificates}"
        return [f"--{side}{each}" for each in options]

    def _run(
        self,
        arguments: list[str],
        folder: Path | None = None,
        on_poll: Callable[[], object] | None = None,
    ) -> bytes:
        with ExitStack() as stack:
            process = self._start(["skopeo", *arguments], folder, stack)
            try:
                output, stderr = _wait(process, on_poll)
            finally:
                process.kill()
        if process.returncode:
            raise _error_for(stderr.decode(errors="replace"), self._registry)
        return output

    def _start(self, argv: list[str], folder: Path | None, stack: ExitStack) -> Process:
        def start() -> Process:
            return subprocess.Popen(
                argv,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env=self.variables,
                cwd=folder,
            )

        try:
            if self.proxy:
                return stack.enter_context(filtered(start, self.proxy.allows_directly))
        except NoFilter as reason:
            argv = [*self._other_confinement(reason), *argv]
        return stack.enter_context(start())

    def _other_confinement(self, reason: NoFilter) -> list[str]:
        """The command that keeps skopeo off loopback where its calls cannot be filtered."""
        assert self.proxy
        if len(self.loopback_ports) == len(ANY_PORT):
            return []
        if sys.platform == "darwin":
            if sandbox := sandbox_command(self.proxy.port, self.loopback_ports):
                return sandbox
            if not self._for_agent:
                return []  # Sandboxes do not nest, and Hutch may be running in one.
            reason = NoFilter("sandbox-exec does not work here")
        hint = "Copy the image with Docker, Podman or skopeo, and use it from there or from a file."
        raise Refused(
            f"Hutch cannot keep a registry from reaching this machine: {reason}",
            hint="Ask the user to pull or push it." if self._for_agent else hint,
        ) from None


@contextmanager
def skopeo_for(
    name: RegistryName, rules: Network | None = None, *, to_push: bool = False
) -> Iterator[Skopeo]:
    """For this registry, and within `rules` if an agent chose it."""
    skopeo = Skopeo(name, for_agent=rules is not None)
    with ExitStack() as stack:
        check: Check
        if rules:
            check = partial(check_destination, rules)
            if is_loopback((name.host or "").strip("[]")):  # The rules have allowed it.
                skopeo.loopback_ports = (name.port,) if name.port else WEB_PORTS
        else:
            redirects = RedirectRules(name)
            check, skopeo.loopback_ports = redirects.check, redirects.loopback_ports()
        skopeo.proxy = stack.enter_context(registry_proxy(check))
        skopeo.variables |= skopeo.proxy.variables | stack.enter_context(forwarded_helpers())
        if rules and not lends_login(name, to_push=to_push):
            skopeo.anonymous_certificates = Path(stack.enter_context(TemporaryDirectory()))
            copy_authorities(name, skopeo.anonymous_certificates)
        elif login := stored_login(name):
            file = stack.enter_context(NamedTemporaryFile(buffering=0))
            file.write(login)
            skopeo.variables["REGISTRY_AUTH_FILE"] = file.name
        try:
            yield skopeo
        except Refused as error:
            if not (skopeo.anonymous_certificates and "wants a login" in error.message):
                raise
            raise login_not_lent(name, to_push=to_push) from None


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

    if proxy := re.search(r"proxyconnect tcp: dial tcp:? (?:lookup )?(\S+?):? ", words):
        return error(Unavailable, f"the proxy {proxy[1]} cannot be reached", PROXY_HINT)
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
