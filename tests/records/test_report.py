import os
import subprocess
from html.parser import HTMLParser

import pytest

from hutch.core.records import ModelTurn
from hutch.sdk.activity import record_model_turn
from tests.support.cache import program
from tests.support.sample_records import CONTROLS, HOSTILE


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(attributes)

    def handle_data(self, data):
        self.text += data


def in_chromium(path):
    """The document, after whatever scripts it has have run."""
    quiet = ["gpu", "quic", "background-networking", "component-update", "sync"]
    argv = [program("chromium"), "--headless", "--no-first-run", *(f"--disable-{x}" for x in quiet)]
    argv += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={path.parent}/profile"]
    argv += ["--no-sandbox"] if os.geteuid() == 0 else []
    variables = {"HOME": str(path.parent), "PATH": os.environ["PATH"]}
    done = subprocess.run(
        [*argv, "--dump-dom", path.as_uri()], capture_output=True, env=variables, timeout=240
    )
    assert done.returncode == 0, done.stderr
    return Page(done.stdout.decode())


@pytest.mark.slow
def test_text_from_inside_stays_text_in_chromium(online, site, cli, tmp_path):
    online.retitle(HOSTILE)
    record_model_turn(online, ModelTurn(name=HOSTILE, prompt=HOSTILE, reply="Done."))
    online.write('<img src=x onerror="f()">.txt', HOSTILE, explanation=HOSTILE)
    online.run(["sh", "-c", 'echo "$0"; exit 3', HOSTILE])
    online.run(f"curl {site.url('api.test')}; curl {site.url('other.test')}")

    cli("report", online.id, "-o", tmp_path / "report.html")
    page = in_chromium(tmp_path / "report.html")

    assert not page.tags & {"script", "img", "link", "iframe"}
    assert all(value.startswith("#") for name, value in page.attributes if name in ("href", "src"))
    assert not set(CONTROLS) & set(page.text)
    assert page.text.count("<script>document.title='ran'</script>") >= 6
    for part in ("exit code 3", "Done.", f"api.test:{site.port}", "Hosts refused"):
        assert part in page.text


def test_the_diff_is_there_after_a_merge_and_no_file_is_lost(project, repo, cli):
    env = project.create(name="index")
    env.write("a.txt", "the change\n")
    env.merge()
    repo.write("index.html", "the user's own")

    assert "exists already" in cli("report", "index", check=False).stderr
    assert Page(cli("report", "index", "-o", "-").stdout).text.count("+the change") == 2
