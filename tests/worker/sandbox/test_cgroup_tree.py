"""Version 2 of cgroups, on plain folders that are laid out like a systemd desktop's."""

import os
import subprocess

import pytest

from hutch.core.config import Limits
from hutch.errors import Unavailable
from hutch.worker.system import systemd
from hutch.worker.system.cgroup_tree import CgroupTree
from hutch.worker.system.cgroups import Cgroup
from tests.support import eventually

MANAGER = "user.slice/user@1000.service"


class Desktop:
    def __init__(self, folder):
        self.mount, self.membership = folder / "cgroup", folder / "membership"
        self.add("", "")
        self.add(MANAGER, "cpu memory pids")
        self.add(f"{MANAGER}/app.slice", "memory pids")
        self.move(f"{MANAGER}/app.slice/terminal.scope")

    def add(self, path, passed_on, available="cpu io memory pids"):
        (folder := self.mount / path).mkdir(parents=True)
        (folder / "cgroup.controllers").write_text(available)
        (folder / "cgroup.subtree_control").write_text(passed_on)
        (folder / "cgroup.procs").touch()
        return folder

    def move(self, path, **options):
        self.own = self.add(path, "", **options)
        self.membership.write_text(f"0::/{path}\n")

    def start_worker(self):
        tree = CgroupTree(self.mount, self.membership)
        tree.enter()
        return tree


@pytest.fixture
def desktop(tmp_path, monkeypatch):
    monkeypatch.setattr(systemd, "enter_scope", lambda name: False)
    made = Desktop(tmp_path)
    (made.own / "memory.max").write_text(f"{1000 << 20}\n")
    (made.own / "pids.max").write_text("2000\n")
    return made


def give_scopes(desktop, monkeypatch, available):
    def enter_scope(name):
        desktop.move(f"{MANAGER}/app.slice/{name}.scope", available=available)
        return True

    monkeypatch.setattr(systemd, "enter_scope", enter_scope)


def files(folder):
    return {each.name: each.read_text() for each in folder.iterdir() if each.is_file()}


@pytest.mark.parametrize("has_scope", [True, False])
def test_all_limits_are_in_one_cgroup_beside_the_workers(desktop, monkeypatch, has_scope):
    if has_scope:
        give_scopes(desktop, monkeypatch, "cpu memory pids")
    tree = desktop.start_worker()
    (entry,) = Cgroup(Limits(memory=64 << 20, cpus=1.5, processes=30), tree).entries()

    top = entry.parents[2]
    assert files(entry.parents[1])["pids.max"] == "1500"
    assert top.parent == (desktop.own if has_scope else desktop.mount / MANAGER)
    assert files(entry.parent) == {
        "memory.max": str(64 << 20),
        "cpu.max": "150000 100000",
        "pids.max": "30",
    }
    assert files(top / "worker") == {"cgroup.procs": "0"}
    assert files(top) == {
        "cgroup.subtree_control": "+memory +pids +cpu",
        "memory.max": str(900 << 20),
        "pids.max": "1800",
    }
    passed_on = files(top.parent)["cgroup.subtree_control"]
    assert passed_on == ("+memory +pids +cpu" if has_scope else "cpu memory pids")


def test_defaults_follow_the_machine_and_delay_no_start(desktop, monkeypatch):
    give_scopes(desktop, monkeypatch, "memory pids")
    tree = desktop.start_worker()
    with pytest.raises(Unavailable, match=r"`limits\.cpus` cannot be enforced"):
        Cgroup(Limits(memory=64 << 20, cpus=1), tree)
    cgroup = Cgroup(Limits(), tree)
    assert cgroup.entries() == [] and not list(tree.folder("memory").glob("env-*"))

    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as command:
        cgroup.adopt(command.pid)
        (folder,) = eventually(lambda: list(tree.folder("memory").glob("env-*")))
        limits = {"memory.max": str(800 << 20), "pids.max": "1000"}
        eventually(lambda: files(folder) == limits | {"cgroup.procs": str(command.pid)})
    (folder / "memory.events").write_text("max 9\noom 3\noom_kill 2\n")
    (folder / "pids.events").write_text("max 5\n")
    assert (cgroup.memory_kills(), cgroup.refused_forks()) == (2, 5)


def test_only_the_trees_of_dead_workers_are_removed(desktop):
    live = desktop.start_worker().folder("memory").parent
    dead, starting = live.with_name("hutch-dead"), live.with_name("hutch-starting")
    for top in (live, dead, starting):
        (top / "worker").mkdir(parents=True, exist_ok=True)
        (top / "environments/env-1").mkdir(parents=True)
    for top in (live, dead):
        os.utime(top, (0, 0))

    CgroupTree(desktop.mount, desktop.membership).remove()
    assert [(top / "environments/env-1").exists() for top in (live, starting)] == [True, True]
    assert not dead.exists()
