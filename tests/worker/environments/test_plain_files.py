"""File steps that need no mount leave what the kernel would have left."""

import random

import pytest

from hutch.errors import ConfigError, Error

FURNISH = """
mkdir -p a/b shared gone/deep; echo one > a/b/f; echo two > a/g; echo three > gone/deep/f
chmod 750 a; chmod 2775 shared; chmod 600 a/g; ln a/g hard; ln -s a/b to-folder; ln -s a/g to-file
echo s > setuid; chmod 4755 setuid; chown 7:8 a/b a/b/f; mkfifo pipe
python3 -c "import os; [os.setxattr(p, 'user.note', b'kept') for p in ('a', 'a/b/f')]"
"""
LOOK = """
python3 - <<'END'
import glob, os, stat
for path in sorted(glob.glob('**', recursive=True)):
    s = os.lstat(path)
    text = open(path).read() if stat.S_ISREG(s.st_mode) else ''
    notes = os.listxattr(path, follow_symlinks=False)
    print(path, oct(s.st_mode), s.st_uid, s.st_gid, s.st_mtime < 1e9, notes, repr(text))
END
"""
AGE = "find . -mindepth 1 -not -path './.git*' -exec touch -h -d 2001-01-01 {} +"
PATHS = f"""
a/b/f a/g a/new a/b/c/d/new ./a//b/f /workdir/a/g shared/new shared/sub/new gone/deep/f gone hard
to-folder/f to-folder/new to-file setuid pipe a a/g/below a/g/ a/../top top /tmp/outside {"n" * 300}
""".split()


def outcome(action, *arguments):
    try:
        done = action(*arguments)
    except Error as error:
        return type(error), error.message
    return done if isinstance(done, str) else (done.files, done.other_files, done.notes)


def test_as_through_a_mount(repo, project, tmp_path):
    plain = project.create()
    (tmp_path / "data").mkdir()
    repo.configure(f'[[mounts]]\nfrom = "{tmp_path}/data"\nto = "/data"')
    mounted = project.create()
    both = plain, mounted
    for env in both:
        assert env.run(FURNISH).exit_code == 0
        env.run("rm -r gone")
    choose = random.Random(0)
    for number, path in enumerate(choose.sample(PATHS, len(PATHS))):
        for env in both:
            env.run(AGE)
        steps = [("read", path), ("edit", path, "t", "T"), ("write", path, f"text {number}")]
        for name, *arguments in choose.sample(steps, 3):
            ours, kernels = (outcome(getattr(env, name), *arguments) for env in both)
            assert ours == kernels, (name, arguments)
        ours, kernels = (env.run(LOOK) for env in both)
        assert ours.exit_code == 0 and ours.stdout == kernels.stdout, path


def test_a_rewind_does_not_find_a_later_write(env):
    env.run("echo early > f")
    env.write("f", "late")
    assert env.run("cat f").stdout == "late"
    env.rewind(1)
    assert env.read("f") == env.run("cat f").stdout == "early\n"


def test_a_mount_with_no_place_is_refused_at_creation(repo, project, tmp_path):
    repo.configure(f'[[mounts]]\nfrom = "{tmp_path}"\nto = "/usr/no-such-folder"')
    with pytest.raises(ConfigError, match="nothing can be mounted at /usr/no-such-folder"):
        project.create()
    assert project.list() == []
