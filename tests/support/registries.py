"""Real registries that ask for a login, and a front that watches or spoils a registry's answers."""

import base64
import datetime
import http.client
import json
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from tests.support import servers

LOGIN = "test:right"
_BCRYPT = "$2b$04$XNo.BCYYfirr61/fc/05KuNiEvCNMvrZfourAXkp5npQ.wZr0INXC"


@contextmanager
def serving(answer):
    """`answer(request)` gives the status, the headers and the body. Yields the address."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, headers, body = answer(self)
            self.send_response(status)
            for name, value in ({"Content-Length": len(body)} | headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def front(registry, meddle=lambda path, answer: answer):
    """Yields its address and the paths that it was asked for."""
    asked = []

    def answer(request):
        asked.append(request.path)
        connection = http.client.HTTPConnection(registry)
        connection.request("GET", request.path, headers={"Accept": _accepted(request)})
        with connection.getresponse() as reply:
            headers = {"Content-Type": reply.getheader("Content-Type")}
            return meddle(request.path, (reply.status, headers, reply.read()))

    with serving(answer) as address:
        yield address, asked


def _accepted(request):
    return ", ".join(request.headers.get_all("Accept") or ())


def basic_registry(folder):
    (folder / "htpasswd").write_text(f"test:{_BCRYPT}\n")
    return servers.registry(auth={"htpasswd": {"realm": "test", "path": str(folder / "htpasswd")}})


@contextmanager
def token_registry(folder):
    key = rsa.generate_private_key(65537, 2048)
    certificate = _self_signed(key)
    (folder / "issuer.pem").write_bytes(certificate.public_bytes(serialization.Encoding.PEM))
    chain = [base64.b64encode(certificate.public_bytes(serialization.Encoding.DER)).decode()]

    def issue(request):
        given = request.headers.get("Authorization")
        if given not in (None, f"Basic {base64.b64encode(LOGIN.encode()).decode()}"):
            return 401, {}, b""
        scopes = [
            each.split(":") for each in parse_qs(urlsplit(request.path).query).get("scope", ())
        ]
        access = [{"type": a, "name": b, "actions": c.split(",")} for a, b, c in scopes if given]
        claims = {"iss": "test", "aud": "test", "exp": int(time.time()) + 900, "access": access}
        head = {"alg": "RS256", "typ": "JWT", "x5c": chain}
        signed = ".".join(_encoded(json.dumps(part).encode()) for part in (head, claims))
        signature = key.sign(signed.encode(), padding.PKCS1v15(), hashes.SHA256())
        return 200, {}, json.dumps({"token": f"{signed}.{_encoded(signature)}"}).encode()

    with serving(issue) as issuer:
        token = {"realm": f"http://{issuer}/token", "service": "test", "issuer": "test"}
        token["rootcertbundle"] = str(folder / "issuer.pem")
        with servers.registry(auth={"token": token}) as address:
            yield address


def _self_signed(key):
    name, now = x509.Name.from_rfc4514_string("CN=test"), datetime.datetime.now(datetime.UTC)
    day = datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    return builder.sign(key, hashes.SHA256())


def _encoded(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()
