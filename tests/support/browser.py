"""`hutch review`, and a real Chromium to open it in."""

import json
import os
import signal
import subprocess
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from typing import NamedTuple
from urllib.parse import urlsplit

from playwright.sync_api import expect, sync_playwright

from tests.support.cache import program
from tests.support.commands import HUTCH

PATIENCE_MS = 60_000


class Served(NamedTuple):
    address: str
    process: subprocess.Popen

    @property
    def port(self):
        return urlsplit(self.address).port

    @property
    def token(self):
        return self.address.partition("#token=")[2]

    def request(self, path, body=None, **headers):
        """The status, headers and body. With a body it is a POST."""
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request("GET" if body is None else "POST", path, body, headers)
            response = connection.getresponse()
            return response.status, response.headers, response.read()

    def call(self, name, **arguments):
        """As the page does it. A failure is a dictionary with its `kind`."""
        token = f"Bearer {self.token}"
        return json.loads(
            self.request(f"/api/{name}", json.dumps(arguments), Authorization=token)[2]
        )


@contextmanager
def serving(folder, *arguments, browser=None, hutch=(HUTCH,)):
    """Ends it with Ctrl-C. Fails if any request made it raise."""
    arguments = [*map(str, arguments), *["--no-open"] * (not browser)]
    with subprocess.Popen(
        [*hutch, "review", *arguments],
        cwd=folder,
        env={**os.environ, "BROWSER": str(browser)},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            address = process.stdout.readline().strip()
            assert address.startswith("http://127.0.0.1:"), process.stderr.read()
            yield Served(address, process)
        finally:
            process.send_signal(signal.SIGINT)
            try:
                stdout, stderr = process.communicate(timeout=60)
            finally:
                process.kill()
        assert (process.returncode, stdout) == (0, "") and "Traceback" not in stderr, stderr


@contextmanager
def chromium():
    """While it is open, this thread has an event loop, so `asyncio.run` cannot be used."""
    path = program("chromium")
    quiet = ["gpu", "quic", "background-networking", "component-update", "sync"]
    flags = ["--no-first-run", *(f"--disable-{each}" for each in quiet)]
    flags.append("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    expect.set_options(timeout=PATIENCE_MS)
    with (
        sync_playwright() as playwright,
        closing(playwright.chromium.launch(executable_path=path, args=flags)) as browser,
    ):
        yield browser


@contextmanager
def new_page(browser, **options):
    """Fails if a script throws, or if the page's security policy has to stop something."""
    options = {"viewport": {"width": 1400, "height": 900}, **options}
    with closing(browser.new_context(**options)) as context:
        context.set_default_timeout(PATIENCE_MS)
        page, problems = context.new_page(), []
        page.on("pageerror", lambda error: problems.append(error.stack or error.message))
        page.on("console", lambda it: "Security Policy" in it.text and problems.append(it.text))
        yield page
        assert not problems, problems
