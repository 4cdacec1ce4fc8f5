"""The files and variables that make tools inside use the user's mirrors and CA certificates."""

import threading
from contextlib import suppress
from pathlib import Path

import msgspec

from hutch.core.network.certificates import BUNDLE_VARIABLES
from hutch.util.files import write_atomically
from hutch.wire.messages.network import Access, HostSettings
from hutch.worker.gateway.trust_store import TrustStore, link_over

MOUNT_POINT = "/.hutch/gateway"


class _Stored(msgspec.Struct, frozen=True):
    """The name `surroundings`, of the key and of its file, is part of the store's format."""

    host_settings: HostSettings = msgspec.field(name="surroundings")
    needs_proxy_login: bool


class ToolSettings:
    def __init__(self, folder: Path, trust: TrustStore, parent: "ToolSettings | None") -> None:
        self.files = folder / "files"
        self.bundle = folder / "trusted.pem"
        """The trusted CA certificates, without the gateway's own."""
        self._path = folder / "surroundings.json"
        self._trust = trust
        self._lock = threading.Lock()
        self._variables: dict[str, str] | None = None
        self._trusts_gateway = False
        self._stored: _Stored | None = None
        self.files.mkdir(parents=True, exist_ok=True)
        self.files.chmod(0o755)
        if parent and parent.is_complete:
            link_over(parent.bundle, self.bundle)
            link_over(parent._path, self._path)
        # If a power cut lost the files, the client supplies them again.
        with suppress(FileNotFoundError, msgspec.DecodeError):
            if self.bundle.exists():
                self._stored = msgspec.json.decode(self._path.read_bytes(), type=_Stored)

    @property
    def is_complete(self) -> bool:
        return self._stored is not None

    @property
    def host_settings(self) -> HostSettings:
        return self._stored.host_settings if self._stored else HostSettings()

    @property
    def needs_proxy_login(self) -> bool:
        return bool(self._stored and self._stored.needs_proxy_login)

    def supply(self, access: Access) -> None:
        with self._lock:
            link_over(self._trust.bundle(access.certificates), self.bundle)
            self._stored = _Stored(access.host_settings, bool(access.proxy_logins))
            write_atomically(self._path, msgspec.json.encode(self._stored))
            self._variables = None

    def variables(self, trust_gateway: bool) -> dict[str, str]:
        """The environment variables for tools. Also writes the files that they refer to."""
        with self._lock:
            if self._variables is None or (trust_gateway and not self._trusts_gateway):
                self._trusts_gateway |= trust_gateway
                self._variables = (
                    self._certificate_variables()
                    | self._npm_variables()
                    | self.host_settings.variables
                )
            return self._variables

    def trust_gateway(self) -> None:
        """Add the gateway's CA now, so that programs which a running command starts trust it."""
        with suppress(FileNotFoundError):  # The environment is being deleted.
            self.variables(trust_gateway=True)

    def _certificate_variables(self) -> dict[str, str]:
        variables = {}
        if not self.is_complete:
            return {}
        if self._trusts_gateway:
            # Imported on first use: `cryptography` is slow to import.
            from hutch.worker.gateway.certificate_authority import java_truststore

            bundle = self._trust.authority().certificate + self.bundle.read_bytes()
            self._write("ca.pem", bundle)
            # Not always set, because Java announces it at every start.
            store = self._write("ca.p12", java_truststore(bundle))
            variables["JAVA_TOOL_OPTIONS"] = f"-Djavax.net.ssl.trustStore={store}"
        elif self.bundle.stat().st_size:
            link_over(self.bundle, self.files / "ca.pem")
        else:
            return {}
        inside = f"{MOUNT_POINT}/ca.pem"
        apt = f'Acquire::https::CaInfo "{inside}";\n'
        variables["APT_CONFIG"] = self._write("apt.conf", apt.encode())
        return variables | dict.fromkeys(BUNDLE_VARIABLES, inside)

    def _npm_variables(self) -> dict[str, str]:
        # In a file, since a variable would override the project's own `.npmrc`.
        lines = "".join(f"{k}={v}\n" for k, v in self.host_settings.npm_settings.items())
        return {"NPM_CONFIG_GLOBALCONFIG": self._write("npmrc", lines.encode())} if lines else {}

    def _write(self, name: str, contents: bytes) -> str:
        write_atomically(self.files / name, contents)
        (self.files / name).chmod(0o644)
        return f"{MOUNT_POINT}/{name}"
