"""What Hutch finds out about the user's machine."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from hutch.client.host import mirrors, settings
from hutch.client.host.package_managers import Mirrors
from hutch.client.host.settings import read_host_settings
from hutch.sdk.doctor import diagnose


def test_asking_the_package_tools_is_announced_and_done_once(tmp_path):
    said = []
    for _ in range(2):
        read_host_settings(tmp_path, is_local=True, progress=said.append)
    assert said == ["Asking pip, npm and apt where they get packages"]


def test_callers_share_one_answer_and_a_late_one_is_soon_asked_again(tmp_path, monkeypatch):
    answers = [(Mirrors(), False), (Mirrors(urls=["a"]), True), (Mirrors(), False)]

    def query():
        time.sleep(0.05)
        return answers.pop(0)

    monkeypatch.setattr(mirrors, "query_mirrors", query)
    for urls, left, seconds in (([], 2, 600), (["a"], 1, 8 * 86_400), (["a"], 0, 0)):
        with ThreadPoolExecutor(8) as pool:
            found = pool.map(lambda _: mirrors.cached_mirrors(tmp_path, str).urls, range(8))
        assert (list(found), len(answers)) == ([urls] * 8, left)
        for file in (tmp_path / "mirrors").iterdir():
            os.utime(file, (time.time() - seconds,) * 2)


def test_mirrors_are_asked_for_only_when_the_network_is_turned_on(project, monkeypatch):
    asked, index = [], "http://127.0.0.1:9/simple"

    def cached_mirrors(home, progress):
        asked.append(home)
        return Mirrors(pip={"PIP_INDEX_URL": index})

    monkeypatch.setattr(settings, "cached_mirrors", cached_mirrors)
    fork = project.create(config={"network": {"mode": "off"}}).fork()
    assert fork.run("echo $PIP_INDEX_URL").stdout == "\n" and not asked

    fork.allow("a.test")
    fork.allow("b.test")
    assert fork.run("echo $PIP_INDEX_URL").stdout.endswith(":9/simple\n") and len(asked) == 1


@pytest.mark.parametrize(
    ("version", "is_enough"),
    [("2.34.1", False), ("2.38.0", True), ("2.39.5 (Apple Git-154)", True), ("3.0.0", True)],
)
def test_doctor_knows_a_git_that_cannot_merge(project, tmp_path, monkeypatch, version, is_enough):
    project.list()  # The shared worker must not start with this PATH.
    (git := tmp_path / "git").write_text(
        f"#!/bin/sh\ncase \"$*\" in *--version) echo git version '{version}'; esac"
    )
    git.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.chdir(tmp_path)

    (finding,) = [each for each in diagnose() if each.need == "git"]
    assert finding.ok is is_enough
    assert version in finding.detail
