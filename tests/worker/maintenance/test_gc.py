import json
import os
import re
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest

from hutch.core.config import Config
from hutch.errors import NotFound
from hutch.sdk.commands import make_command
from hutch.sdk.environment import connection_of
from hutch.sdk.project import context_of
from hutch.sdk.store import Store
from hutch.wire.messages.commands import Run
from hutch.wire.messages.git import FetchPack
from hutch.worker.environments.journal import Journal
from hutch.worker.git import repack
from hutch.worker.git.bare import BareRepository
from hutch.worker.git.objects import Objects
from hutch.worker.layers.compaction import first_to_merge
from hutch.worker.layers.store import LayerStore, serial_of
from hutch.worker.maintenance import gc
from hutch.worker.maintenance.gc import is_kept
from hutch.worker.maintenance.scheduler import MAX_LOOSE
from tests.support import eventually
from tests.support.processes import is_alive


def size_of(*kinds):
    return sum(use.size for use in Store().usage() if use.kind in kinds)


def test_the_disk_comes_back(own_home, repo, project, cli):
    repo.configure('setup = ["head -c 2M /dev/urandom > /tool"]', trust=False)
    kept, *others = [project.create() for _ in range(4)]
    for env in (kept, *others):
        env.run("head -c 1M /dev/urandom | tee tracked > /outside")
    assert kept.id in cli("du").stdout
    for env in others:
        env.delete(force=True)
    assert size_of("environment") < 3 << 20
    cli("gc")
    assert kept.run("cmp tracked /outside && test -s /tool").exit_code == 0
    assert kept.fork(0).run("test -s /tool").exit_code == 0
    cli("delete", "--all", "--force")
    assert cli("gc", "--json").json()["freed"] > 2 << 20
    assert size_of("environment", "cache", "history", "other") < 512 << 10
    assert project.create().run("test -s /tool").exit_code == 0


def test_thinning_keeps_recent_steps_and_all_history(own_home, env):
    for number in range(1, 46):
        env.write("big", bytes([number]) * 100_000)
    assert Store().collect(thin=True) > 1_000_000
    assert env.read_bytes("big", step=30)[0] == 30
    with pytest.raises(NotFound, match="nearest step held"):
        env.rewind(5)
    assert len(env.log()) == 46 and Store().check() == []


def test_thinning_keeps_few_of_many_steps():
    kept = [step for step in range(10_001) if is_kept(step, 10_000)]
    assert kept[0] == 0 and kept[-20:] == list(range(9981, 10_001)) and len(kept) < 50


def test_merging_keeps_stacks_shallow_at_a_small_cost():
    stack, copied = [50_000], 0
    for _ in range(5000):
        stack.append(2)
        if len(stack) >= 12:
            first = first_to_merge(stack)
            copied += sum(stack[first:])
            stack[first:] = [sum(stack[first:])]
        assert len(stack) < 20
    assert stack[0] == 50_000 and copied < 12 * 10_000


def test_a_newer_store_is_refused_untouched(own_home, project, env, cli):
    context_of(project).workers.stop()
    stamp = context_of(project).home / "worker/store.json"
    stamp.write_text(newer := json.dumps({"format": 3}))
    (unknown := context_of(project).home / "worker/scratch/unknown").write_text("")
    done = cli("list", check=False)
    assert done.returncode == 1 and "Upgrade Hutch" in done.stderr
    assert stamp.read_text() == newer and unknown.exists()


def test_an_idle_worker_leaves(own_home, project, monkeypatch):
    monkeypatch.setenv("HUTCH_IDLE_SECONDS", "3")
    env = project.create()
    worker = context_of(project).workers.status().pid
    eventually(lambda: not is_alive(worker))
    assert env.run("echo back").stdout == "back\n"


def test_the_worker_collects_and_packs_by_itself(own_home, repo, project, monkeypatch):
    monkeypatch.setenv("HUTCH_UPKEEP_SECONDS", "0.05")
    monkeypatch.setenv("HUTCH_STORE_GB", "0.001")
    repo.configure('setup = ["head -c 2M /dev/urandom > /tool"]', trust=False)
    project.create().delete()
    repo.configure("", trust=False)
    env, state = project.create(), own_home / "worker"
    env.run("seq 190 | split -l1; echo kept > /outside")
    env.run("seq 200 390 | split -l1 - y")
    for number in range(50):
        env.write("src/file", str(number))

    eventually(lambda: not any(state.glob("layers/*/tool")))
    eventually(lambda: any(state.glob("history/*/work.git/objects/pack/*.idx")))
    eventually(lambda: len(list(state.glob("history/*/work.git/objects/??/*"))) < MAX_LOOSE)
    journal = Journal(next(state.glob("environments/*/*")))
    eventually(lambda: not journal.read()[5].layers)
    newest = max((path.name for path in (state / "layers").iterdir()), key=serial_of)
    sums = state / "checksums.json"
    eventually(lambda: sums.exists() and newest in sums.read_text())
    assert env.run("cat /outside src/file").stdout == "kept\n49"
    assert len(env.log()) == 54 and Store().check() == []
    told = re.findall(r"Hutch thinned (\d+) earlier step", str([s.notes for s in env.log()]))
    assert 0 < sum(map(int, told)) <= sum(not state.layers for state in journal.read())


@pytest.mark.parametrize(("free_gb", "is_thinned"), [(500, False), (25, True), (0, True)])
def test_steps_are_thinned_unasked_only_if_the_disk_needs_the_room(
    monkeypatch, free_gb, is_thinned
):
    worker, thinned = MagicMock(), []
    worker.layers.all.return_value = ["layer"]
    worker.layers.size.return_value.bytes = 30 << 30
    worker.environments.all.return_value = [MagicMock()]
    disk = SimpleNamespace(total=1000 << 30, free=free_gb << 30)
    monkeypatch.delenv("HUTCH_STORE_GB", raising=False)
    monkeypatch.setattr(gc.shutil, "disk_usage", lambda _: disk)
    monkeypatch.setattr(gc, "_thin", lambda env, **_: thinned.append(env))
    gc.keep_within_limit(worker)
    assert bool(thinned) == is_thinned


def test_packing_keeps_every_object_in_few_packs(tmp_path):
    (repository := BareRepository(tmp_path)).create("sha256")
    objects, written = Objects(repository, LayerStore(tmp_path).inode_pool), {}
    for data in (b"%d" % number for number in range(20)):
        written[objects.write(b"blob", data)] = data
        repack.pack(repository, dict(repack.loose_objects(repository)))
    assert not any(repack.loose_objects(repository))
    assert len(list(tmp_path.glob("objects/pack/*.pack"))) <= 16
    assert {oid: objects.read(oid) for oid in written} == written
    objects.close()


def test_gc_and_forks_at_once_wait_for_each_other_without_loss(own_home, env):
    with ThreadPoolExecutor(3) as pool:
        forks = [pool.submit(lambda: env.fork().write("a", "1")) for _ in range(8)]
        while not all(fork.done() for fork in forks):
            Store().collect()
    assert [fork.result().step for fork in forks] == [2] * 8
    assert Store().check() == []


def test_fsck_and_gc_find_no_damage_while_environments_come_and_go(own_home, repo, project):
    def come_and_go(number):
        for round in range(8):
            env = project.create()
            env.write("mine", f"{number} {round}")
            assert env.run("cat mine README.md").exit_code == 0
            env.delete(force=True)

    def repeat(task):
        results = [task()]
        while not all(each.done() for each in users):
            results.append(task())
        return results

    repo.configure('setup = ["touch /tool"]', trust=False)
    project.list()
    with ThreadPoolExecutor(6) as pool:
        users = [pool.submit(come_and_go, number) for number in range(4)]
        checks, collections = (
            pool.submit(repeat, task) for task in (Store().check, Store().collect)
        )
    assert [each.result() for each in users] == [None] * 4
    assert [faults for faults in checks.result() if faults] == []
    assert collections.result() and Store().check() == []


def test_gc_frees_what_was_made_during_a_long_command(own_home, repo, project, env):
    with connection_of(env).worker.open(
        connection_of(env).request(Run, command=make_command("sleep 600"))
    ) as call:
        call.receive()
        repo.configure('setup = ["touch /tool"]', trust=False)
        project.create().delete()
        Store().collect()
        assert not any(own_home.glob("worker/layers/*/tool"))


def test_a_cache_that_nothing_has_used_for_a_month_goes(own_home, project, monkeypatch):
    envs = {}
    for name in ("old", "recent", "used"):
        envs[name] = project.create(config=Config(setup=(f"echo > /{name}",)))
        envs[name].run("echo first > /step")
        envs[name].run("echo second > /step")
        if name != "used":
            envs[name].delete(force=True)
    context_of(project).workers.stop()
    (recent,) = own_home.glob("worker/layers/*/recent")
    for entry in (own_home / "worker/cache").iterdir():
        days = 29 if recent.parent.name in entry.read_text() else 31
        os.utime(entry, (time.time() - days * 24 * 3600,) * 2)
    monkeypatch.setenv("HUTCH_UPKEEP_SECONDS", "0.05")
    project.list()

    eventually(lambda: not any(own_home.glob("worker/layers/*/old")))
    assert recent.exists()
    assert envs["used"].fork(1).run("cat /used /step").stdout == "\nfirst\n"


@pytest.mark.parametrize("is_rewound", [False, True])
def test_the_git_objects_of_a_deleted_environment_go_by_themselves(
    own_home, repo, project, monkeypatch, is_rewound
):
    def commits(*oids):
        return BareRepository(next(own_home.glob("worker/history/*/work.git"))).held(oids).keys()

    kept, gone, parent = project.create(), project.create(), project.create()
    early = {env: env.run("head -c 1M /dev/urandom > a").step.commit for env in (gone, parent)}
    if is_rewound:  # To before a sync, so that the branches no longer lead to those commits.
        repo.write("README.md", "Newer")
        repo.commit()
        for env in early:
            env.sync()
            env.rewind(0)
    fork = parent.fork()
    kept.write("b", "before")
    gone.delete(force=True)
    parent.delete(force=True)
    context_of(project).workers.stop()  # The next worker knows what is left to do.
    for upload in own_home.glob("worker/history/*/work.git/refs/work/*"):
        os.utime(upload, (time.time() - 3601,) * 2)
    monkeypatch.setenv("HUTCH_UPKEEP_SECONDS", "0.05")

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(kept.run, "echo during > c; sleep 600")
        try:
            eventually(lambda: kept.inspect().running)
            eventually(lambda: not any(own_home.glob("worker/history/*/has-garbage")))
            assert commits(*early.values()) == {early[parent]} and not running.done()
        finally:
            kept.stop()
    objects = own_home.glob("worker/history/*/work.git/objects/*/*")
    assert sum(each.stat().st_size for each in objects) < 1.2 * (1 << 20)
    assert [each.path for each in kept.changes().files] == ["b", "c"]
    assert [each.path for each in fork.fork(1).changes().files] == ["a"]
    assert Store().check() == []


def test_no_git_object_goes_while_a_fetch_is_under_way(own_home, project, env):
    commit = env.run("head -c 20M /dev/urandom > a").step.commit
    work = BareRepository(next(own_home.glob("worker/history/*/work.git")))
    request, other = connection_of(env).request(FetchPack, has=[]), project.create()
    with connection_of(env).worker.open(request) as call:
        first = next(chunks := call.chunks())
        env.delete(force=True)
        Store().collect()
        assert work.held([commit]) and len(repack.packs(work)) == 0
        assert len(first) + sum(map(len, chunks)) > 20 << 20
    Store().collect()
    assert not work.held([commit]) and other.write("b", "2").commit
