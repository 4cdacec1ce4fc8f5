"""Journals against plain lists, through appends, forks, rewrites and crashes."""

import itertools
import os
import random
from contextlib import suppress

import msgspec
import pytest

from hutch.sdk.project import context_of
from hutch.sdk.store import Store
from hutch.worker.environments import segments
from hutch.worker.environments.segments import SegmentedLog


class Line(msgspec.Struct):
    step: int
    text: str


class Crash(BaseException):
    pass


@pytest.mark.parametrize("seed", range(10))
def test_a_log_holds_what_a_list_would(seed, tmp_path, monkeypatch):
    choose, folders, calls_left = random.Random(seed), itertools.count(), [-1]
    monkeypatch.setattr(segments, "_SEGMENT_BYTES", 100)
    monkeypatch.setenv("HUTCH_SYNC", "0")

    def may_crash(call):
        def counted(*args, **options):
            calls_left[0] -= 1
            if calls_left[0] == 0:
                raise Crash
            return call(*args, **options)

        return counted

    for name in ("link", "replace", "unlink"):
        monkeypatch.setattr(os, name, may_crash(getattr(os, name)))

    def new_log():
        (folder := tmp_path / str(next(folders))).mkdir()
        return SegmentedLog(folder / "steps.jsonl", msgspec.json.Decoder(Line))

    def line(step):
        return Line(step, f"{choose.randrange(1000)}-{choose.choice('aaaaaab')}")

    models = {new_log(): [line(0)]}
    for log, lines in models.items():
        log.append(lines[0])
    for _ in range(400):
        log, before = choose.choice(list(models.items())[-3:])
        action, cut = choose.random(), choose.randrange(len(before))
        if action < 0.02:
            (fork := new_log()).continue_from(log, last := line(cut))
            models[fork] = [*before[:cut], last]
            continue
        calls_left[0] = choose.choice([-1, -1, -1, 1, 2, 3, 5])
        with suppress(Crash):
            if action < 0.05:
                log.rewrite(after := [line(step) for step in range(max(cut, len(before) - 9) + 1)])
            else:
                after = [*before, line(len(before))]
                log.append(after[-1])
            before = after
        calls_left[0] = -1
        models[log] = lines = log.read()
        assert lines in (before, after)
        assert list(log.newest_first()) == lines[::-1]
        assert log.find(cut) == lines[cut] and log.find(len(lines)) is None
        found = [each for each in log.newest_first(b"-b") if "-b" in each.text]
        assert found == [each for each in lines[::-1] if "-b" in each.text]

    seen = set()
    together = [each for log in models for each in log.gather(lambda it: [repr(it)], seen)]
    assert set(together) == {repr(line) for lines in models.values() for line in lines}
    assert all(log.read() == lines for log, lines in models.items())


def test_a_fork_shares_its_parents_old_steps_and_outlives_it(own_home, project, env):
    env.say("Before the segments")
    for number in range(250):
        env.write("count", str(number))
    folder = own_home / "worker/environments" / project.id
    stored = {path.stat().st_ino for path in (folder / env.id).glob("steps-*")}
    context_of(project).workers.stop()

    late, early = env.fork(), env.fork(100)
    assert len(stored) > 1
    assert {path.stat().st_ino for path in (folder / late.id).glob("steps-*")} == stored
    env.delete(force=True)
    Store().collect()

    assert (late.read("count"), early.read("count")) == ("249", "98")
    for each in (late, early):
        assert each.fork(12).read("count") == "10"
    assert len(early.log()) == 102 and Store().check() == []
