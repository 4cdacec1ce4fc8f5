import io
import subprocess
import sys
import tarfile
from functools import partial

import pytest

from hutch.client.host.extract import unpack_copy
from hutch.client.images.connect_filter import filtered
from hutch.core.config import Config
from hutch.errors import Error


def test_links_stay_linked_and_are_stored_only_when_they_change(env):
    env.run("mkdir -p d/e; echo 1 > x; ln x d/e/y; ln x /tmp/z")
    env = env.fork()  # With a mount of its own, in which the links are in a lower layer.
    assert env.run("echo 2 >> x; cat d/e/y").stdout == "1\n2\n"

    env = env.fork()
    step = env.run("cat x /tmp/z; echo > other").step
    assert ([change.path for change in step.files], step.other_files) == (["other"], [])

    step = env.run("mkdir /many; cd /many; touch $(seq 2000)").step  # Ends the mount.
    assert not [change for change in step.other_files if not change.path.startswith("/many")]

    for number in range(30):  # Enough for the layer with the links to be merged.
        env.write("other", str(number))
    fork = env.fork()
    assert [change.path for change in fork.write("x", "3\n").files] == ["d/e/y", "x"]
    assert fork.run("cat /tmp/z; mv d moved; echo 4 >> moved/e/y; rm /tmp/z").stdout == "3\n"
    assert fork.run("cat x; stat -c %h x").stdout == "3\n4\n2\n"

    env.run("echo new > t; mv t x")
    assert env.run("cat x d/e/y").stdout == "new\n1\n2\n"


def test_many_links_are_not_copied_and_leave_room_for_others(env):
    env.run("echo 1 > x; ln x y")
    env.run("mkdir /cache; cd /cache; touch $(seq 100); cp -al /cache /installed")
    env = env.fork()

    result = env.run("echo 2 >> x; cat y; stat -c %h /installed/7")

    assert (result.stdout, result.step.other_files) == ("1\n2\n2\n", [])
    step = env.fork().run("rm -rf /installed").step
    assert {change.change for change in step.other_files} == {"deleted"}
    result = env.run("echo changed > /installed/7; cat /cache/7")
    assert result.stdout == "changed\n"
    assert sorted(change.path for change in result.step.other_files) == ["/cache/7", "/installed/7"]


def run_on_both(env, folder, script):
    script = f"umask 022; {script}"
    outside = subprocess.run(["bash", "-c", script], cwd=folder, capture_output=True)
    inside = env.run(f"mkdir -p /top; cd /top; {script}")
    assert (inside.stdout, inside.stderr) == (outside.stdout.decode(), outside.stderr.decode())


@pytest.mark.parametrize("ballast", [":", "truncate -s 9M x; ln x y"])
def test_a_new_link_to_an_older_file_is_the_same_file(env, tmp_path, ballast):
    files = "mkdir src; for n in a changed open src/f; do seq 999 > $n; done; touch -d @5 src"
    run_on_both(env, tmp_path, f"{files}; {ballast}")
    run_on_both(
        env.fork(),
        tmp_path,
        """
        ln a b; cp a b; echo more >> changed; ln changed c; cp c changed
        exec 3>> open 4< open; ln open o; echo more >&3; cp o open; tail -1 <&4
        cp -al src snap; tar cf t.tar src snap; cp -r snap/. src/; stat -c %Y src
        for n in a x; do ln $n l$n; flock $n flock -n l$n echo unlocked; done
        cksum a b c changed o open src/* snap/*; ls -A -I repo . src
        """,
    )


def test_a_lock_holds_on_every_name_of_a_large_file(env):
    env.run("truncate -s 9M a; ln a b")
    assert env.fork().run("flock a flock -n b echo unlocked || echo held").stdout == "held\n"


@pytest.mark.parametrize("beside", [":", "sleep 600 &"])
def test_the_link_count_falls_when_the_step_ends(env, beside):
    env.run("mkdir d; truncate -s 9M a; echo > e; ln a b; ln a c; ln a d/x; ln e d/y; ln e f")
    env = env.fork()
    env.run(beside)
    env.run("rm -r b d; echo new > t; mv t c")
    env.delete_file("f")

    for each in (env.fork(), env):
        assert each.run("stat -c %h a e; gzip a && echo done").stdout == "1\n1\ndone\n"


@pytest.mark.parametrize("beside", [":", "sleep 600 &"])
def test_the_link_count_falls_for_any_number_and_size_of_files(env, beside):
    env.run(
        "mkdir /cache; cd /cache; for n in $(seq 300); do echo $n > $n; done; ln -s 1 pointer; "
        "head -c 260M /dev/zero > large; cp -al /cache /kept; cp -al /cache /also; rm /also/1*"
    )
    env = env.fork()
    env.run(beside)
    listing = "cd /kept; stat -c '%n %a %s %y' . *; cat [0-9]*"
    before = env.run(listing).stdout

    step = env.run("rm -r /cache").step

    assert [(it.path, it.change) for it in step.other_files] == [("/cache", "deleted")]
    assert not step.notes
    for each in (env.fork(), env):
        counts = each.run("cd /kept; stat -c %h 1 2 large pointer; find -links +2 ! -type d")
        assert counts.stdout.split() == ["1", "2", "2", "2"]
        assert each.run(listing).stdout == before
        assert each.run("echo more >> /kept/2; cat /also/2").stdout == "2\nmore\n"


def test_a_step_says_so_if_there_is_no_room_to_lower_a_link_count(repo, project):
    repo.configure('limits.disk = "30MB"')
    env = project.create()
    env.run("head -c 20M /dev/urandom > /a; ln /a /b")

    (note,) = [each for each in env.run("rm /b").step.notes if "link count" in each]

    assert "no room" in note and "such as /a," in note
    assert env.run("test -e /b || wc -c < /a").stdout == f"{20 << 20}\n"


def test_a_file_that_was_only_locked_is_not_listed(env):
    env.run("truncate -s 9M /a; ln /a /b")
    assert env.fork().run("flock /a true").step.other_files == []


@pytest.mark.parametrize("size", ["1", "9M"])
def test_copies_in_and_out_keep_links(env, tmp_path, size):
    env.run(f"mkdir -p d/.git; cd d; truncate -s {size} a; ln a b; ln a .git/c; ln a .git/0")
    env = env.fork()
    (tmp_path / "new").write_text("new")

    env.copy_in(tmp_path / "new", "d/a")
    assert env.run("cat d/b").stdout == "new"

    for _ in range(2):
        out = env.copy_out("d", tmp_path)
        assert (out / "a").samefile(out / "b") and (out / "b").read_text() == "new"
        env.copy_in(out, "/tmp")
        assert env.run("echo er >> /tmp/d/a; cat /tmp/d/b").stdout == "newer\n"


@pytest.mark.parametrize("first", ["top/mine", "top/../secret", "top/pointer", "top/.git/x"])
def test_a_copy_out_links_only_to_its_own_files(tmp_path, first):
    (target := tmp_path / "out").mkdir()
    for path in (target / "mine", tmp_path / "secret"):
        path.write_text("the user's")
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        for name, kind, link in (
            ("top/pointer", tarfile.REGTYPE, ""),
            ("top/pointer", tarfile.SYMTYPE, "../secret"),
            ("top/link", tarfile.LNKTYPE, first),
        ):
            entry = tarfile.TarInfo(name)
            entry.type, entry.linkname = kind, link
            archive.addfile(entry)

    with pytest.raises(Error, match=r"links to no file|outside"):
        unpack_copy(io.BytesIO(packed.getvalue()), target)
    assert not (target / "link").exists()


@pytest.mark.parametrize("runtime", ["crun", "runc"])
def test_the_links_of_a_real_image(own_home, monkeypatch, project, debian_tar, runtime):
    monkeypatch.setenv("HUTCH_RUNTIME", runtime)
    env = project.create(config=Config(image=f"rootfs:{debian_tar}"))

    # Only a copy that was made ahead has an exact count at once.
    assert env.fork().run("cd /usr/bin; rm perl5.*[0-9]; stat -c %h perl").stdout == "1\n"
    assert env.run("perl -e 1; echo 1 > a; truncate -s 9M large").step.other_files == []
    step = env.run("chmod 700 /usr/bin/perl").step
    assert len(step.other_files) == 2
    assert "same file" in env.fork().run("ln a b; cp a b").stderr
    env.run("ln large other")
    script = "echo > large; stat -c '%a %s' other; stat -c %a /usr/bin/perl5.*[0-9]"
    assert env.fork().run(script).stdout == "644 1\n700\n"


def test_signals_do_not_fail_the_calls_that_are_looked_at(env):
    env.run("truncate -s 9M a; ln a b")
    script = "for n in $(seq 300); do true & : > /tmp/f; ln -f /tmp/f /tmp/g; done; wait"
    assert env.fork().run(script).stderr == ""


@pytest.mark.root  # The filter keeps newuidmap from gaining privileges.
@pytest.mark.parametrize("runtime", ["crun", "runc"])
def test_nothing_runs_under_another_seccomp_listener(own_home, repo, monkeypatch, runtime):
    """As on WSL with mirrored networking."""
    monkeypatch.setenv("HUTCH_RUNTIME", runtime)
    argv = [sys.executable, "-m", "hutch", "doctor"]
    start = partial(subprocess.Popen, argv, cwd=repo.path, stdout=subprocess.PIPE, text=True)
    with filtered(start, lambda *_: False) as doctor:
        printed = " ".join(doctor.communicate()[0].split())

    assert doctor.returncode == 1, printed
    assert "need a seccomp listener" in printed and "networkingMode=nat" in printed


FURNISH = """
mkdir a; for n in $(seq 70); do echo $n > a/$n; done; truncate -s 9M a/large
ln -s nowhere a/symlink; ln -s "$PWD/a/12" pointer; cp -al a b; cp -al a c
touch -h -d @5 a/* a b c
"""
CHANGE = """
cd a; echo more >> large; echo new > 1; chmod 600 2; touch -d @7 3; ln 4 ../four; mv 5 ../five
truncate -s 1 6; chown "$(id -u)" 7; touch -h -d @8 symlink; echo more >> ../pointer
rm ../c/13; echo other > ../c/t; mv ../c/t ../c/14; echo more | tee -a 13 14 ../four ../five
sed -i s/$/x/ 15; echo more >> ../b/15; exec 3< 16; echo more >> /dev/fd/3
python3 -ISc '
import ctypes, os, struct
os.truncate("8", 0); os.setxattr("9", "user.a", b"1"); os.fchmod(os.open("10", 0), 0o700)
os.utime(os.open("11", 0), (9, 9)); os.rename("17", "../b/17")
libc = ctypes.CDLL(None); libc.renameat2(-100, b"18", -100, b"19", 2)
how = struct.pack("3Q", os.O_WRONLY, 0, 0)
file = libc.syscall(437, -100, b"20", how, ctypes.c_size_t(24))
os.write(file if file > 0 else os.open("20", os.O_WRONLY), b"x")
print(os.getxattr("../b/9", "user.a"))'
echo more | tee -a 7 18 19; stat -c %Y ../b ../b/3 ../b/11 ../b/symlink
"""
LIST = "find a b c d f* -type f -printf '%p %m ' -exec cksum {} ';' | LC_ALL=C sort"


@pytest.mark.parametrize("beside", [":", "sleep 600 &"])
def test_links_of_any_size_and_number_are_as_in_a_plain_folder(env, tmp_path, beside):
    def compare(script):
        run_on_both(env, tmp_path, script)

    compare(FURNISH)
    env = env.fork()
    env.run(beside)
    compare(f"({CHANGE}); {LIST}")
    env.write("/top/b/30", "tool")
    (tmp_path / "b/30").write_text("tool")
    compare(f"mv b d; {LIST}")
    env.stop()
    env = env.fork()
    compare(f"for n in d/[0-9]*; do echo last >> $n; done; stat -c %h d/[0-9]*; {LIST}")


@pytest.mark.parametrize("size", ["1", "9M"])
def test_a_link_cannot_write_to_a_read_only_path(repo, project, tmp_path, size):
    (tmp_path / "shared").mkdir()
    repo.write(".gitignore", "x\ny\none\nkept\n")
    repo.configure(
        f"""
        setup = ["mkdir kept; truncate -s {size} x; ln x y; ln x one; ln x kept/two"]
        mounts = [{{ from = "{tmp_path}/shared", to = "/shared", writable = true }}]
        files.read_only = ["one", "kept"]
        """,
    )
    env = project.create()

    result = env.run(
        "echo yes > x; cat y; "
        "echo > /shared/f; chmod 4755 /shared/f x; chmod 700 x; stat -c %a /shared/f y"
    )

    assert result.stdout.split() == ["yes", "755", "700"]
    assert env.run("grep -c yes y one kept/two").stdout.split() == ["y:1", "one:0", "kept/two:0"]


@pytest.mark.parametrize(
    "steps",
    [
        ["echo e >> /d/f", "rm -r /d"],
        ["echo e >> /d/f; rm -r /d"],
        ["mkdir /t; echo old > /t/f; ln -f /t/f /c/f; rm -r /t"],
        ["mkdir /t; echo old > /t/f", "ln -f /t/f /c/f; rm /t/f"],
        ["rm /d/f", "ln /c/f /c/g", "mv /c/f /f; rm /c/g", "mv /f /d/f; mv /c /old; mv /d /c"],
    ],
)
@pytest.mark.parametrize("size", ["1", "9M"])
def test_a_write_is_recorded_after_the_files_first_name_is_gone(env, steps, size):
    env.run(f"mkdir /c; echo old > /c/f; truncate -s {size} /c/x; cp -al /c /d")
    env = env.fork()
    env.start("sleep 600")
    for script in (*steps, "sleep 0.05", ":"):
        assert env.run(script).exit_code == 0

    for text in ("one", "two"):
        step = env.run(f"echo {text} >> /c/f; sleep 0.05").step
        assert [change.path for change in step.other_files] == ["/c/f"]
        env.run(":")
        assert env.fork(step.step).read("/c/f").endswith(f"{text}\n")
