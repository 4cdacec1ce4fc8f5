"""The authorities that environments and the gateway trust."""

import hashlib
import os
import threading
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from hutch.core.network.certificates import SYSTEM_BUNDLES, merge_bundles
from hutch.worker.system.disk import write_atomically

if TYPE_CHECKING:
    import ssl

    from hutch.worker.gateway.certificate_authority import Authority


class Trust:
    """Bundles are stored once, and linked into each guard's folder."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lock = threading.Lock()
        self._authority: Authority | None = None
        self._verifiers: dict[bytes, ssl.SSLContext] = {}
        folder.mkdir(parents=True, exist_ok=True)
        for unused in folder.iterdir():  # Guards keep their links; the machine's own may be newer.
            unused.unlink()

    def bundle(self, certificates: bytes) -> Path:
        """A file with these authorities and those of the worker's machine."""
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

    def verifier(self, bundle: Path) -> "ssl.SSLContext":
        """For connections to real servers."""
        import ssl

        certificates = bundle.read_bytes()
        key = hashlib.sha256(certificates).digest()
        with self._lock:
            if key not in self._verifiers:
                context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
                context.set_alpn_protocols(["http/1.1"])
                with suppress(ssl.SSLError):  # With no authority, no server is trusted.
                    context.load_verify_locations(bundle)
                self._verifiers[key] = context
            return self._verifiers[key]


def link_over(source: Path, target: Path) -> None:
    draft = target.with_name(f".{target.name}.{threading.get_ident()}")
    os.link(source, draft)
    os.replace(draft, target)
    draft.unlink(missing_ok=True)  # A rename between two links to one file does nothing.
