"""What Hutch finds out about the user's machine."""

import os

import pytest

from hutch.client.host.settings import read_host_settings
from hutch.sdk.doctor import diagnose


def test_asking_the_package_tools_is_announced_and_done_once(tmp_path):
    said = []
    for _ in range(2):
        read_host_settings(tmp_path, is_local=True, progress=said.append)
    assert said == ["Asking pip, npm and apt where they get packages"]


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
