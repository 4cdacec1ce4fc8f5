"""As `sitecustomize`, this keeps a framework's telemetry and downloads on this machine."""

import sys


def _refuse_other_hosts(event, args):
    if event == "socket.getaddrinfo":
        host = args[0]
    elif event in ("socket.connect", "socket.sendto") and isinstance(args[1], tuple):
        host = args[1][0]
    else:
        return
    if isinstance(host, bytes):
        host = host.decode()
    is_local = host in ("", "localhost", "0.0.0.0", "::", "::1")
    if isinstance(host, str) and not is_local and not host.startswith("127."):
        raise PermissionError(f"tests reach only loopback, not {host}")


sys.addaudithook(_refuse_other_hosts)
