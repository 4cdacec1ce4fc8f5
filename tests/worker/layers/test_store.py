import threading

import pytest

from hutch.worker.layers.store import LayerStore


@pytest.fixture
def store(tmp_path):
    return LayerStore(tmp_path)


def collect_everything(store):
    """As `gc` does in a store with no roots."""
    store.collect(store.all(), lambda candidates: candidates)


def test_a_lease_keeps_what_it_seals_recalls_or_retains(store):
    cached, retained, _unleased = (store.seal(store.make_draft()) for _ in range(3))
    store.remember("key", (cached,))
    with store.lease():
        sealed = store.seal(store.make_draft())
        assert store.recall("key") == (cached,) and store.retain([retained])
        collect_everything(store)
        assert store.all() == {cached, retained, sealed}
    collect_everything(store)
    assert store.all() == set()
    assert store.recall("key") is None and not store.retain([retained])


def test_an_open_lease_keeps_nothing_that_another_thread_seals(store):
    with store.lease():
        other = threading.Thread(target=lambda: store.seal(store.make_draft()))
        other.start()
        other.join()
        collect_everything(store)
        assert store.all() == set()


def test_a_layer_that_is_leased_only_during_the_search_for_roots_is_kept(store):
    wanted, _garbage = (store.seal(store.make_draft()) for _ in range(2))

    def miss_a_new_reference(candidates):
        with store.lease():
            assert store.retain([wanted])
        return candidates

    store.collect(store.all(), miss_a_new_reference)
    assert store.all() == {wanted}


def test_a_failed_clean_up_is_logged_and_the_next_one_runs(store, caplog):
    draft = store.make_draft()
    store.later((store.scratch / "missing").rmdir)
    store.discard(draft)
    store.wait_for_cleanups()
    assert "a background clean-up failed" in caplog.text and "FileNotFoundError" in caplog.text
    assert not draft.exists()
