"""The CA certificates that environments and the gateway trust.

`ssl` and `cryptography` are imported on first use, since they would slow the worker's start.
"""

import hashlib
import os
import threading
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from hutch.core.network.certificates import SYSTEM_BUNDLES, merge_bundles
from hutch.util.files import replacing, write_atomically

if TYPE_CHECKING:
    import ssl

    from hutch.worker.gateway.certificate_authority import Authority


class TrustStore:
    """Bundles are stored once, and hard-linked into each environment's folder."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lock = threading.Lock()
        self._authority: Authority | None = None
        self._client_contexts: dict[bytes, ssl.SSLContext] = {}
        folder.mkdir(parents=True, exist_ok=True)
        # Environments keep their links. This machine's certificates may have changed since.
        for unused in folder.iterdir():
            unused.unlink()

    def bundle(self, certificates: bytes) -> Path:
        """A file with these CA certificates and those of the worker's machine."""
        path = self._folder / f"{hashlib.sha256(certificates).hexdigest()}.pem"
        with self._lock:
            if not path.exists():
                own = [
                    Path(each).read_bytes() for each in SYSTEM_BUNDLES if os.access(each, os.R_OK)
                ]
                write_atomically(path, merge_bundles(certificates, *own))
                path.chmod(0o644)
        return path

    def authority(self) -> "Authority":
        from hutch.worker.gateway.certificate_authority import Authority

        with self._lock:
            self._authority = self._authority or Authority()
            return self._authority

    def client_context(self, bundle: Path) -> "ssl.SSLContext":
        """The TLS context that verifies real servers against `bundle`."""
        import ssl

        certificates = bundle.read_bytes()
        key = hashlib.sha256(certificates).digest()
        with self._lock:
            if key not in self._client_contexts:
                context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
                context.set_alpn_protocols(["http/1.1"])
                with suppress(ssl.SSLError):  # With no authority, no server is trusted.
                    context.load_verify_locations(bundle)
                self._client_contexts[key] = context
            return self._client_contexts[key]


def link_over(source: Path, target: Path) -> None:
    """Atomically make `target` a hard link to `source`."""
    with replacing(target) as temporary:
        os.link(source, temporary)
    temporary.unlink(missing_ok=True)  # A rename between two links to one file does nothing.
