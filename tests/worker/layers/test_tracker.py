"""Captures of a changing upper folder, stacked, must equal the folder itself."""

import gc
import os
import random
import shutil
import tracemalloc
from contextlib import suppress

import pytest

from hutch.worker.layers.copier import merge
from hutch.worker.layers.selection import Selection
from hutch.worker.layers.tracker import Tracker
from hutch.worker.layers.view import View
from hutch.worker.system import linux


def contents(layers):
    view = View(layers)
    found = sorted(view.walk())
    first_names = {each.status.st_ino: path for path, each in reversed(found)}
    return {
        path: (each.status.st_mode, view.read(path), first_names[each.status.st_ino])
        for path, each in found
    }


def disturb(folder, choose):
    def path():
        return folder.joinpath(*choose.choices("abc", k=choose.randint(1, 3)))

    with suppress(OSError):
        choose.choice(
            [
                lambda: path().write_text(str(choose.randrange(10))),
                lambda: path().write_text(str(choose.randrange(10))),
                lambda: path().mkdir(parents=True),
                lambda: path().rename(path()),
                lambda: path().unlink(),
                lambda: os.link(path(), path()),
                lambda: shutil.rmtree(path()),
                lambda: os.chmod(path(), choose.choice([0o700, 0o755])),
            ]
        )()


@pytest.mark.parametrize("has_events", [True, False])
@pytest.mark.parametrize("seed", range(20))
def test_captures_add_up_to_the_folder(seed, has_events, tmp_path, monkeypatch):
    monkeypatch.setattr(linux, "kernel_version", lambda: (6, 5) if has_events else (6, 4))
    choose, layers = random.Random(seed), []
    (upper := tmp_path / "upper").mkdir()
    tracker = Tracker(upper)
    for number in range(25):
        for _ in range(choose.randint(1, 12)):
            disturb(upper, choose)
        (layer := tmp_path / str(number)).mkdir()
        tracker.capture(layer)
        if choose.random() < 0.15:
            tracker.undo()
            continue
        layers.append(layer)
        assert contents(layers) == contents([upper])
        assert has_events or tracker.may_have_changes()
    for _ in range(12):
        disturb(upper, choose)
    expected = contents([upper])
    (layer := tmp_path / "last").mkdir()
    tracker.move_changes(layer)
    layers.append(layer)
    assert contents(layers) == expected
    tracker.close()
    (merged := tmp_path / "merged").mkdir()
    merge(layers[5:], merged)
    assert contents([*layers[:5], merged]) == contents(layers)


@pytest.mark.parametrize("seed", range(20))
def test_what_a_selection_leaves_is_taken_later(seed, tmp_path):
    choose, layers = random.Random(seed), []
    (upper := tmp_path / "upper").mkdir()
    tracker = Tracker(upper)
    for number in range(1, 41):
        for _ in range(choose.randint(1, 12)):
            disturb(upper, choose)
        paths = ("/".join(["", *choose.choices("abc", k=choose.randint(1, 3))]) for _ in range(5))
        listed = {path: choose.random() < 0.5 for path in paths}
        selection = Selection(listed, is_inverted=choose.random() < 0.5) if number % 5 else None
        (layer := tmp_path / str(number)).mkdir()
        tracker.capture(layer, selection=selection, thorough=choose.random() < 0.2)
        if choose.random() < 0.1:
            tracker.undo()
            continue
        layers.append(layer)
        assert selection or contents(layers) == contents([upper])
    tracker.close()


def test_memory_does_not_grow_with_folders_that_come_and_go(tmp_path):
    (upper := tmp_path / "upper").mkdir()
    tracker, sizes = Tracker(upper, is_overlay=False), []
    tracemalloc.start()
    for number in range(200):
        shutil.rmtree(upper / f"build-{number - 1}", ignore_errors=True)
        for inner in range(5):
            (upper / f"build-{number}/{inner}").mkdir(parents=True)
            (upper / f"build-{number}/{inner}/file").write_text("")
        (layer := tmp_path / "layer").mkdir()
        tracker.capture(layer)
        shutil.rmtree(layer)
        if number in (50, 199):
            gc.collect()
            own = tracemalloc.take_snapshot().filter_traces(
                [tracemalloc.Filter(True, "*/tracker.py")]
            )
            sizes.append(sum(each.size for each in own.traces))
    tracemalloc.stop()
    tracker.close()
    assert sizes[1] < 1.5 * sizes[0]
