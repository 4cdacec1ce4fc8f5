"""Nothing that gains privileges on the machine can be left in a writable mount."""

import os
import stat

import pytest

from hutch.core.config import Config, Mount

WAYS = """if True:
    import ctypes, errno, os, stat
    def tried(way):
        try:
            way()
        except OSError as error:
            return errno.errorcode[error.errno]
        return "done"
    def openat2():
        library = ctypes.CDLL(None, use_errno=True)
        how = (ctypes.c_uint64 * 3)(os.O_CREAT | os.O_WRONLY, 0o4755, 0)
        if library.syscall(437, -100, b"how", how, ctypes.c_size_t(24)) < 0:
            raise OSError(ctypes.get_errno(), "")
    file, folder = os.open("a", os.O_CREAT | os.O_WRONLY), os.open(".", os.O_RDONLY)
    print(*map(tried, [
        lambda: os.fchmod(file, 0o6751),
        lambda: os.chmod("a", 0o2751, dir_fd=folder),
        lambda: os.chmod(f"/proc/self/fd/{file}", 0o4751),
        lambda: os.open("a", os.O_RDONLY, 0o4755),
        lambda: os.chmod("missing", 0o4755),
        lambda: os.open("b", os.O_CREAT | os.O_WRONLY, 0o4755),
        lambda: os.open(".", os.O_TMPFILE | os.O_WRONLY, 0o2755),
        lambda: os.mknod("c", stat.S_IFREG | 0o4755),
        openat2,
    ]))"""

SCRIPT = """set -e
cp /bin/true /own; chmod 6755 /own; cp -p /own /out/copy
cp /bin/true /out/linked; ln -s /out/linked /link; chmod u+s /link
mkdir /out/group; chmod 2775 /out/group
tar -C / -c own | tar -C /out -x; tar -C / -c own | tar -C /root -x
stat -c %a /own /root/own /out/copy /out/group"""


def set_id_files(folder):
    modes = {path.name: path.lstat().st_mode for path in folder.rglob("*")}
    return [name for name, mode in modes.items() if stat.S_ISREG(mode) and mode & 0o6000]


@pytest.mark.parametrize("runtime", ["crun", pytest.param("runc", marks=pytest.mark.slow)])
def test_a_writable_mount_takes_no_setuid_file(own_home, project, tmp_path, monkeypatch, runtime):
    monkeypatch.setenv("HUTCH_RUNTIME", runtime)
    (out := tmp_path / "out").mkdir()
    env = project.create(config=Config(mounts=(Mount(source=str(out), to="/out", writable=True),)))

    result = env.run(SCRIPT)
    assert (result.stdout.split(), result.stderr) == (["6755", "6755", "755", "2775"], "")
    assert "setuid or setgid bit was left out" in result.step.notes[0]

    result = env.run(["python3", "-c", WAYS], cwd="/out", input="so that the runtime starts it")
    assert result.stdout.split() == [*["done"] * 4, "ENOENT", *["EPERM"] * 3, "ENOSYS"]
    assert "could not be created" in result.step.notes[1]
    assert stat.S_IMODE((out / "a").stat().st_mode) == 0o751 and set_id_files(out) == []

    if os.geteuid() == 0:
        assert "not permitted" in env.run("chmod 4777 /own", user="nobody").stderr
        capable = (
            "os.setxattr('/out/a', 'security.capability', bytes([1, 0, 0, 2, 128, *[0] * 15]))"
        )
        assert "not permitted" in env.run(["python3", "-c", f"import os; {capable}"]).stderr


@pytest.mark.slow
def test_nor_does_that_of_an_ordinary_user(ordinary_user, tmp_path):
    repo = ordinary_user.repo()
    (tmp_path / "out").mkdir()
    out = ordinary_user.give(tmp_path / "out")
    repo.configure(f'mounts = [{{from = "{out}", to = "/out", writable = true}}]')
    printed = repo.cli("exec", repo.cli("create").stdout.strip(), "-c", SCRIPT).stdout
    assert printed.split() == ["6755", "6755", "755", "2775"] and set_id_files(out) == []
