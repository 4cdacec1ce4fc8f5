"""Bytes, file errors, `stat` and copies of folders."""

import errno
from functools import partial

import pytest

from hutch import errors


def test_output_is_whole_or_says_that_it_was_cut(env):
    script = r"printf 'a\377\0bc'; printf '\376' >&2"
    whole, cut = env.run(script, max_output=5), env.run(script, max_output=4)
    assert (whole.stdout_bytes, whole.stderr_bytes) == (b"a\xff\0bc", b"\xfe")
    assert not whole.truncated
    assert cut.truncated and cut.stdout_bytes == b"a\xff\n[... 1 bytes dropped ...]\nbc"
    with pytest.raises(errors.InvalidInput, match="max_output"):
        env.run("true", max_output=-1)


def test_file_errors_can_be_told_apart_and_are_still_what_they_were(env):
    for kind, released, call in [
        (errors.FileNotFound, errors.NotFound, lambda: env.read("missing")),
        (errors.FileNotFound, errors.NotFound, lambda: env.stat("missing")),
        (errors.IsAFolder, errors.InvalidInput, lambda: env.read("src")),
        (errors.IsAFolder, errors.InvalidInput, lambda: env.write("src", "")),
        (errors.NotAFolder, errors.InvalidInput, lambda: env.list_files("README.md")),
        (errors.NotAFolder, errors.InvalidInput, lambda: env.write("README.md/a/b", "")),
        (errors.NotAFolder, errors.InvalidInput, lambda: env.make_folder("README.md/a")),
        (errors.FileExists, errors.InvalidInput, lambda: env.make_folder("README.md")),
        (errors.PermissionDenied, errors.Refused, lambda: env.write("/.hutch/tools/a", "")),
        (errors.TooLarge, errors.InvalidInput, lambda: env.read_bytes("README.md", limit=1)),
    ]:
        with pytest.raises(released) as caught:
            call()
        assert type(caught.value) is kind
    assert errors.IsAFolder.errno == errno.EISDIR


def test_another_user_can_do_what_their_commands_can(env):
    env.run(
        "mkdir -m 700 closed; mkdir -m 777 open; echo >closed/a; echo >secret; chmod 600 secret; "
        "echo >open/b; ln -s ../closed/a open/link; ln -s /workdir/open way"
    )
    paths = ["closed/a", "secret", "open/b", "open/link", "way/b", "way/new/c", "new"]

    def is_allowed(call, *args):
        try:
            call(*args, user="1234")
        except errors.PermissionDenied:
            return False
        return True

    script = 'for p; do cat "$p" >/dev/null; echo $?; done'
    oracle = env.run(["sh", "-c", script, "-", *paths[:5]], user="1234").stdout.split()
    assert [is_allowed(env.read_bytes, path) for path in paths[:5]] == [c == "0" for c in oracle]
    assert [path for path in paths if is_allowed(env.write, path, "x")] == ["way/new/c"]
    assert [env.stat(path).uid for path in ("open/new", "open/new/c")] == [1234, 1234]
    assert not is_allowed(env.stat, "closed/a") and not is_allowed(env.make_folder, "new")
    assert not is_allowed(env.list_files, "closed") and not is_allowed(env.delete_file, "secret")
    assert is_allowed(env.delete_file, "open/link") and env.read_bytes("secret", user="") == b"\n"
    link = env.stat("way", follow_links=False)
    assert (link.kind, link.target, env.stat("way").kind) == ("link", "/workdir/open", "folder")
    secret = env.stat("secret")
    assert (secret.name, secret.size, secret.mode) == ("secret", 1, 0o600)


def test_the_contents_of_a_folder_are_copied_both_ways(env, tmp_path):
    (source := tmp_path / "source/empty").mkdir(parents=True)
    (source := source.parent).joinpath("a").write_bytes(b"\xff")
    env.make_folder("/tmp/there/old")
    env.copy_in(source, "/tmp/there", contents=True)
    env.copy_in(source, "/tmp/new/place", contents=True, user="1234")
    assert env.stat("/tmp/new/place/a").uid == 1234
    with pytest.raises(errors.PermissionDenied):
        env.copy_in(source, "/tmp/there", contents=True, user="1234")
    for _ in range(2):
        back = env.copy_out("/tmp/there", tmp_path / "back/here", contents=True)
    assert sorted(each.name for each in back.iterdir()) == ["a", "empty", "old"]
    assert (back / "a").read_bytes() == b"\xff"
    with pytest.raises(errors.NotAFolder):
        env.copy_out("README.md", back, contents=True)


def test_what_only_commands_see_is_refused_by_name(env, tmp_path):
    assert env.run("echo s >/dev/shm/s").exit_code == 0
    for path in ("/dev/shm/s", "/proc/version", "../proc", "//dev/"):
        for call in (
            *(env.read, env.list_files, env.delete_file, partial(env.search, "s")),
            *(partial(env.write, contents=""), partial(env.copy_out, destination=tmp_path)),
        ):
            with pytest.raises(errors.PermissionDenied, match="only commands see"):
                call(path)
    with pytest.raises(errors.PermissionDenied, match="only commands see"):
        env.stat("/dev/null")
    assert env.stat("/dev").kind == "folder"
    assert [each.name for each in env.list_files("/sys")] == env.run("ls /sys").stdout.split()


def test_a_destination_that_ends_in_a_slash_never_becomes_a_file(env, tmp_path):
    env.write("d/a", "a")
    (tmp_path / "file").write_text("mine")
    for name in ("missing", "file"):
        with pytest.raises(errors.NotAFolder, match="no folder"):
            env.copy_out("d/a", f"{tmp_path}/{name}/")
    assert not (tmp_path / "missing").exists() and (tmp_path / "file").read_text() == "mine"

    env.copy_out("d", f"{tmp_path}/missing/")
    assert (tmp_path / "missing/a").read_text() == "a"


def test_a_path_that_ends_in_a_dot_is_copied_as_cp_does(env, tmp_path):
    (tmp_path / "given").mkdir()
    (tmp_path / "given/a").touch()
    (out := tmp_path / "out").mkdir()
    env.make_folder("/in")

    for ending in ("/.", "/"):
        env.copy_in(f"{tmp_path}/given{ending}", "/in")
        env.copy_out(f"/in{ending}", out)

    assert sorted(env.run("find /in -type f").stdout.split()) == ["/in/a", "/in/given/a"]
    assert {str(each.relative_to(out)) for each in out.rglob("a")} == {"a", "in/a", "in/given/a"}
    with pytest.raises(errors.NotAFolder):
        env.copy_in(f"{tmp_path}/given/a/.", "/in")
