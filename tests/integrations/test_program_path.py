"""How an agent's settings name Hutch."""

import sys

from hutch.integrations.agents.setup import _program


def test_a_venv_on_the_path_gets_the_full_path_and_a_link_to_it_does_not(tmp_path, monkeypatch):
    script, link = tmp_path / "venv/bin/hutch", tmp_path / ".local/bin/hutch"
    for each in (script, link):
        each.parent.mkdir(parents=True)
    script.touch(0o755)
    link.symlink_to(script)
    (tmp_path / "venv/pyvenv.cfg").touch()
    monkeypatch.setattr(sys, "executable", str(script.with_name("python")))
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)

    monkeypatch.setenv("PATH", str(script.parent))
    assert _program() == [str(script)]
    monkeypatch.setenv("PATH", str(link.parent))
    assert _program() == ["hutch"]
