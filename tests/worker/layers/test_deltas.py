"""Large files that change a little: what they cost, and that every version can be read."""

import hashlib
import os
import random
import sqlite3

import pytest

from hutch.errors import NotFound
from hutch.sdk.project import context_of
from hutch.sdk.store import Store
from hutch.worker.layers.compaction import Compactor
from hutch.worker.layers.copier import Copier
from hutch.worker.layers.deltas import deltas_in, is_delta
from hutch.worker.layers.shrinking import shrink
from hutch.worker.layers.store import LayerStore
from hutch.worker.system.disk import tree_size
from tests.support import eventually

MB = 1 << 20


def change(file, choose):
    size = file.seek(0, os.SEEK_END)
    match choose.choice(["write"] * 5 + ["append"] * 3 + ["cut", "grow", "zero", "touch"]):
        case "write" | "zero" as kind:
            file.seek(choose.randrange(size))
            file.write(
                choose.randbytes(choose.choice([1, 5000])) if kind == "write" else bytes(9000)
            )
        case "append":
            file.write(choose.randbytes(choose.randrange(3000)))
        case "cut":
            file.truncate(size - choose.randrange(20_000))
        case "grow":
            file.truncate(size + choose.randrange(30_000))


@pytest.mark.parametrize("seed", range(3))
def test_every_version_reads_as_it_was_written(seed, tmp_path):
    choose, store, plain = random.Random(seed), LayerStore(tmp_path), tmp_path / "plain"
    plain.write_bytes(choose.randbytes(2 * MB))
    stack, compactor, past = (), Compactor(store), []
    for number in range(100 if seed else 300):
        with plain.open("r+b") as file:
            change(file, choose)
        draft = store.make_draft()
        (draft / "d").mkdir()
        Copier().copy(str(plain), f"{draft}/d/f", plain.stat())
        os.utime(draft / "d/f", ns=(number, number))
        draft = shrink(store, draft, stack, 0, has_limit=seed == 1)
        stack = (*compactor.shortened(stack, 0), store.seal(draft))
        past.append((stack, hashlib.sha256(plain.read_bytes()).digest()))
        found, start = store.view(stack).find("d/f"), choose.randrange(MB)
        with found.open() as file:
            file.seek(start)
            assert file.read(300_000) == plain.read_bytes()[start : start + 300_000]
    compactor.abandon()

    assert tree_size(store.folder).bytes < 16 * MB and len(os.listdir(tmp_path / "whole")) == 1
    headers = [it for layer in store.all() for it in deltas_in(str(store.path(layer))).values()]
    assert 16 <= max(len(header.bases) for header in headers) <= 20

    kept = past[::7]
    held = {layer for stack, _ in kept for layer in stack[-1:]}
    store.collect(store.all(), lambda layers: layers - held)
    for stack, digest in kept:
        found, copy = store.view(stack[-1:]).find("d/f"), tmp_path / "copy"
        Copier().copy(found.source, str(copy), found.status)
        for contents in (b"".join(found.chunks()), copy.read_bytes()):
            assert hashlib.sha256(contents).digest() == digest
        copy.unlink()
    store.collect(held, lambda layers: layers)
    assert store.all() == set()


def stored_bytes(home):
    return tree_size(home / "worker/layers").bytes


def poke(path, number):
    return f"printf {number} | dd of={path} bs=1 seek={number * 300_000} conv=notrunc status=none"


@pytest.mark.parametrize("beside", [":", "sleep 600 &"])
def test_small_changes_cost_little_and_each_can_be_forked(own_home, project, env, beside):
    env.run(f"head -c 8M /dev/urandom > /data; {beside}")
    before, past = stored_bytes(own_home), {}
    for number in range(20):
        result = env.run(f"{poke('/data', number)}; stat -c '%h %s %y' /data; cksum /data")
        assert [each.path for each in result.step.other_files] == ["/data"]
        past[result.step.step] = result.stdout

    assert stored_bytes(own_home) - before < MB
    assert len([*own_home.glob("worker/whole/*")]) <= 2
    env.stop()
    # The next container may yet be started ahead.
    eventually(lambda: (Store().collect(), os.listdir(own_home / "worker/whole"))[1] == [])
    context_of(project).workers.stop()
    for step in list(past)[::3]:
        assert env.fork(step).run("stat -c '%h %s %y' /data; cksum /data").stdout == past[step]
    assert Store().check() == []
    for each in project.environments():
        each.delete(force=True)
    assert stored_bytes(own_home) < before - 7 * MB
    assert os.listdir(own_home / "worker/whole") == []


@pytest.mark.parametrize("beside", [":", "sleep 600 &"])
def test_a_file_that_was_only_opened_for_writing_costs_nothing(own_home, env, tmp_path, beside):
    with sqlite3.connect(database := tmp_path / "db") as connection:
        connection.execute("create table t as select randomblob(3000000)")
    env.copy_in(database, "db")
    env = env.fork()
    env.run(beside)
    before = os.listdir(own_home / "worker/layers")

    query = "import sqlite3; print(*sqlite3.connect('db').execute('select count(*) from t'))"
    for command in (["python3", "-c", query], ": >> db; : >> README.md; : >> /etc/passwd"):
        result = env.run(command)
        assert (result.exit_code, result.step.files, result.step.other_files) == (0, [], [])

    assert os.listdir(own_home / "worker/layers") == before


def test_a_change_that_keeps_the_size_and_the_time_is_kept(env):
    env.run(
        "mkdir -p /d/e; head -c 1M /dev/urandom > /d/e/f; echo a > /d/g; touch -d @5 /d/g /d/e/f"
    )
    for script, path in (
        (f"{poke('/d/e/f', 1)}; {poke('/d/e/f', 2)}; touch -d @5 /d/e/f", "/d/e/f"),
        ("echo b > /d/g; touch -d @5 /d/g", "/d/g"),
        ("chmod 600 /d/e/f", "/d/e/f"),
    ):
        env = env.fork()
        result = env.run(f"{script}; cksum /d/e/f /d/g; ls -l /d/e")
        assert [each.path for each in result.step.other_files] == [path]
        assert env.fork().run("cksum /d/e/f /d/g; ls -l /d/e").stdout == result.stdout

    env.run("cp -a /d /copy; rm -r /d; cp -a /copy /d")
    assert env.fork().run("diff -r /d /copy; ls /d/e").stdout == "f\n"


def test_a_log_costs_what_was_appended(own_home, env):
    env.run("head -c 8M /dev/urandom > /log")
    env.start("while :; do echo line; sleep 0.002; done >> /log")
    env.run("sleep 0.1")
    before = stored_bytes(own_home)
    for number in range(20):
        env.run(f"sleep 0.01; echo {number} > count")
        env.diff()

    assert stored_bytes(own_home) - before < 2 * MB
    assert env.fork().run("tail -c +8388609 /log | sort -u").stdout == "line\n"


def test_all_that_reads_a_file_sees_the_whole_of_a_delta(own_home, repo, project, env, tmp_path):
    env.run("mkdir -m 700 d; seq 300000 > d/big; touch -d @5 d")
    env.run("echo appended >> d/big; head -c 100K /dev/urandom > blob; git add blob")
    env.run("touch .git/objects/??/*; git commit -qm 'Add a blob'")
    env.edit("d/big", "\n299999\n", "\n299998\n")
    text = "".join(f"{n}\n" for n in [*range(1, 299999), 299998, 300000, "appended"])
    layers = own_home / "worker/layers"
    for pattern, count in (("*/workdir/d/big", 2), ("*/workdir/.git/objects/??/*", 1)):
        assert sum(is_delta(str(it), it.stat()) for it in layers.glob(pattern)) == count
    context_of(project).workers.stop()

    assert env.read("d/big") == env.read("d/big", step=4) == text
    assert [match.line for match in env.search("appended")] == [300001]
    assert env.copy_out("d/big", tmp_path).read_text() == text
    assert env.run("stat -c '%a %Y' d; cat d/big").stdout == f"700 5\n{text}"
    assert env.run("mv d e; ln e/big linked; cmp linked e/big; mv e d; rm linked").exit_code == 0
    assert Store().check() == []
    env.merge(rebase=True)
    assert (repo.path / "d/big").read_text() == text
    assert "Add a blob" in repo.git("log", "--format=%s")


def test_a_sparse_file_stays_sparse(own_home, env):
    env.run("truncate -s 1T /huge; head -c 1M /dev/urandom | dd of=/huge conv=notrunc")
    before = stored_bytes(own_home)
    env.run("echo end >> /huge")
    env.run(": >> /huge")
    assert stored_bytes(own_home) - before < MB / 4
    context_of(env.project).workers.stop()
    assert env.run("tail -c 4 /huge; du -m /huge").stdout == "end\n2\t/huge\n"


@pytest.mark.parametrize("beside", [":", "sleep 600 &"])
def test_a_rotated_log_is_not_stored_again(own_home, project, env, beside):
    env.run("mkdir /logs; cd /logs; head -c 3M /dev/urandom > a.1; head -c 4M /dev/urandom > a")
    env.run(f"echo one >> /logs/a; {beside}")
    before = stored_bytes(own_home)
    env.run("cd /logs; echo two >> a; mv a.1 a.2; mv a a.1; echo new > a")
    result = env.run("cd /logs; echo three >> a.1; cksum *")

    assert stored_bytes(own_home) - before < MB / 2
    env.stop()
    context_of(project).workers.stop()
    assert env.run("cd /logs; cksum *").stdout == result.stdout and Store().check() == []


def test_zeros_at_the_end_of_a_new_file_cost_nothing_beside_a_running_process(own_home, env):
    env.start("sleep 600")
    before = stored_bytes(own_home)
    result = env.run("(seq 999; head -c 16M /dev/zero) > /wal; cksum /wal")
    assert stored_bytes(own_home) - before < MB
    assert env.fork().run("cksum /wal").stdout == result.stdout


@pytest.mark.parametrize("beside", [":", "sleep 600 &"])
@pytest.mark.parametrize(
    "script",
    [
        "cp /first /copy-{0}; touch /first",
        "truncate -s 4M /f{0}; head -c 4M /dev/zero 1<> /f$(({0} - 1))",
        "head -c 4M /dev/zero > /zeros-{0}",
    ],
)
def test_a_disk_limit_counts_what_the_files_take(repo, project, script, beside):
    repo.configure('limits.disk = "30MB"')
    env = project.create()
    env.run(f"head -c 4M /dev/urandom > /first; {beside}")
    steps = (env.run(script.format(number)).step for number in range(9))
    assert any("disk limit" in note for step in steps for note in step.notes)


def test_a_file_of_over_half_the_disk_limit_can_change_a_little(repo, project):
    repo.configure('limits.disk = "20MB"')
    env = project.create()
    env.run("head -c 12M /dev/urandom > /data")
    for script in (": >> /data; sleep 0.3", "echo >> /data", "echo >> /data; sleep 0.3"):
        result = env.run(script)
        assert (result.exit_code, result.step.notes) == (0, [])

    result = env.run("head -c 12M /dev/urandom | tee /more 1<> /data; touch /after")
    assert result.exit_code == 137 and "were not kept" in result.step.notes[0]
    assert env.run("test -e /after || wc -c < /data").stdout == f"{12 * MB + 2}\n"


def test_any_number_of_large_files_can_change(env):
    env.run("mkdir /d; cd /d; for n in $(seq 90); do head -c 80K /dev/urandom > $n; done")
    for first in range(1, 90, 15):
        result = env.run(f"cd /d; for n in $(seq {first} {first + 14}); do echo >> $n; done")
        assert len(result.step.other_files) == 15
    result = env.run("cd /d; echo | tee -a * > /dev/null; cksum *")
    assert env.fork().run("cd /d; cksum *").stdout == result.stdout
    assert 0 < env.fork().run("cat /proc/mounts").stdout.split("\n")[0].count("whole/") <= 64


def test_thinning_keeps_what_later_versions_are_based_on(own_home, project, env):
    env.run("head -c 16M /dev/urandom > /data")
    for number in range(45):
        expected = env.run(f"{poke('/data', number)}; cksum /data").stdout
    Store().collect(thin=True)
    context_of(project).workers.stop()

    with pytest.raises(NotFound, match="no longer held"):
        env.fork(1)
    assert env.run("cksum /data").stdout == expected and Store().check() == []


@pytest.mark.parametrize("damage", ["base", "no base", "header", "data", "mark"])
def test_fsck_finds_a_damaged_delta_and_leaves_a_working_environment(own_home, env, damage):
    env.run("seq 100000 | tee tracked > /data; echo kept > /other")
    env.run("echo more | tee -a tracked /data")
    assert Store().check() == []
    context_of(env.project).workers.stop()
    for name in ("data", "workdir/tracked"):
        base, delta = sorted(
            own_home.glob(f"worker/layers/*/{name}"), key=lambda it: -it.stat().st_blocks
        )
        if damage == "no base":
            base.unlink()
        elif damage == "mark":
            os.removexattr(delta, "user.overlay.metacopy")
        else:
            with (base if damage == "base" else delta).open("r+b") as file:
                file.seek(0 if damage == "header" else 500)
                file.write(b"\xff" * 30)

    faults = Store().check(repair=True)

    assert "may be damaged" in " ".join(fault.repair for fault in faults)
    assert Store().check() == []
    assert env.run("rm /data; wc -l < tracked; cat /other").stdout == "100001\nkept\n"
