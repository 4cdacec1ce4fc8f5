"""Input that cannot be read to its end is never taken for the whole."""

import tarfile

import pytest

from hutch.errors import Error, InvalidInput, NotFound
from tests.support.commands import HUTCH, run_command


def failing_after(count, error):
    yield from [b"half\n"] * count
    raise error


@pytest.mark.parametrize("count", [0, 1, 2000])
@pytest.mark.parametrize("error", [ValueError("mine"), NotFound("mine"), KeyboardInterrupt()])
def test_an_error_from_the_input_cancels_the_command_and_is_raised(env, count, error):
    with pytest.raises(type(error)) as raised:
        env.run("cat > dump && touch complete", input=failing_after(count, error))

    assert raised.value is error
    assert "complete" not in [entry.name for entry in env.list_files()]
    assert [step.ended_by for step in env.log()[1:]] in ([], ["cancel"])


@pytest.mark.parametrize("input", [["a", "b"], (b"a", "b"), [1, 2], 7, "\ud800"])
def test_input_that_is_not_bytes_is_refused_before_the_command_starts(env, input):
    with pytest.raises(InvalidInput, match="`input`"):
        env.run("cat > dump", input=input)

    assert len(env.log()) == 1


def test_a_file_in_text_mode_cancels_the_command(env, repo):
    with open(repo.path / "README.md") as text, pytest.raises(InvalidInput, match="not str"):
        env.run("cat > dump", input=text)

    assert [step.ended_by for step in env.log()[1:]] in ([], ["cancel"])


def test_every_kind_of_bytes_is_input(env):
    assert env.run("cat", input=bytearray(b"ab")).stdout == "ab"
    assert env.run("cat", input=iter([memoryview(b"a"), b"", bytearray(b"b")])).stdout == "ab"
    assert env.run("wc -c", input="\udcff").stdout.strip() == "1"
    assert env.run("cat", input=[]).stdout == ""


def test_write_takes_no_iterable(env):
    with pytest.raises(InvalidInput, match="text or bytes"):
        env.write("dump", failing_after(1, ValueError()))

    assert len(env.log()) == 1


def test_a_file_that_shrinks_while_it_is_copied_in_leaves_nothing(env, tmp_path, monkeypatch):
    (folder := tmp_path / "data").mkdir()
    (folder / "a").write_bytes(bytes(1 << 20))
    (folder / "b").write_bytes(bytes(1 << 20))
    measure = tarfile.TarFile.gettarinfo

    def measure_then_shrink(archive, name, *rest):
        entry = measure(archive, name, *rest)
        if entry.name == "data/b":
            (folder / "b").write_bytes(b"")
        return entry

    monkeypatch.setattr(tarfile.TarFile, "gettarinfo", measure_then_shrink)
    with pytest.raises(Error, match=r"cannot read .*data: unexpected end of data"):
        env.copy_in(folder, ".")

    assert "data" not in [entry.name for entry in env.list_files()]


@pytest.mark.parametrize("words", [["terminal"], ["exec", "-c", "cat > dump && touch complete"]])
def test_the_command_line_fails_if_its_input_cannot_be_read(env, repo, tmp_path, words):
    write_only = f'exec "$@" 0> {tmp_path}/input'
    argv = ["sh", "-c", write_only, "sh", HUTCH, words[0], env.id, *words[1:]]

    done = run_command(argv, cwd=repo.path, check=False)

    assert done.returncode and "Traceback" not in done.stderr
    assert [step.ended_by for step in env.log()[1:]] in ([], ["cancel"])
