import pytest

from hutch.worker.environments import written_secrets
from hutch.worker.layers.view import View

SECRET = b"sk-live-" + b"9f8e7d6c5b4a"


@pytest.mark.parametrize("start", [0, 990, 1000, 2980, 3500])
def test_a_file_that_was_left_out_for_a_secret_is_searched_to_its_end(tmp_path, monkeypatch, start):
    monkeypatch.setattr(written_secrets, "LARGEST_FILE", 1000)
    file = tmp_path / "model.bin"
    file.write_bytes(bytes(start) + SECRET)
    found = written_secrets.places_in(View([tmp_path]), [file.name], [SECRET], [file.name])
    assert (start, SECRET) in [(place.start, form) for place, form in found]
