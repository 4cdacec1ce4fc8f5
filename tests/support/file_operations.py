"""File operations that run alike in a test's process and, as a script, in an environment.

It imports little, because it is started for every step.
"""

import errno
import mmap
import os
import stat
import sys
import zlib

OLD = 10**18
"""Times before this, in nanoseconds, were set on purpose and are compared exactly."""


def write(path, text, flags=os.O_TRUNC):
    file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NONBLOCK | flags, 0o666)
    os.write(file, text.encode())
    os.close(file)


def put(path, text):
    os.makedirs(os.path.dirname(path), exist_ok=True)
    write(path, text)


def append(path, text):
    write(path, text, os.O_APPEND)


def enlarge(path, text):
    """Enough for its later versions to be stored as deltas."""
    append(path, text.ljust(100_000, "."))


def replace(path, text):
    write(f"{path}~", text)
    os.rename(f"{path}~", path)


def write_mapped(path, text):
    if os.path.isfile(path) and os.path.getsize(path):
        with open(path, "r+b") as file, mmap.mmap(file.fileno(), 1) as memory:
            memory[:1] = text.encode()[:1]


def remove(path):
    if stat.S_ISDIR(os.lstat(path).st_mode):
        for name in os.listdir(path):
            remove(f"{path}/{name}")
        os.rmdir(path)
    else:
        os.unlink(path)


def renew(path):
    remove(path)
    os.mkdir(path)


def rename(path, new):
    try:
        os.rename(path, new)
    except OSError as error:
        # ext4 changes this time when it takes back the whiteout that overlayfs asked for.
        if error.errno == errno.ENOTEMPTY:
            os.utime(os.path.dirname(path))
        raise


def chmod(path, mode):
    os.chmod(path, mode if os.path.isdir(path) else mode & 0o777)


OPERATIONS = {
    **{each.__name__: each for each in (put, append, replace, write_mapped, remove, renew, chmod)},
    "enlarge": enlarge,
    "mkdir": os.makedirs,
    "rmdir": os.rmdir,
    "rename": rename,
    "truncate": os.truncate,
    "mkfifo": os.mkfifo,
    "chown": os.lchown,
    "link": lambda path, new: os.link(path, new, follow_symlinks=False),
    "symlink": lambda path, target: os.symlink(target, path),
    "age": lambda path, time: os.utime(path, ns=(time, time), follow_symlinks=False),
    "setxattr": lambda path, text: os.setxattr(path, "user.note", text.encode()),
    "removexattr": lambda path: os.removexattr(path, "user.note"),
}


def apply(operations):
    """Returns the error number of each, or 0."""
    numbers = []
    for name, *arguments in operations:
        try:
            OPERATIONS[name](*arguments)
            numbers.append(0)
        except OSError as error:
            numbers.append(error.errno)
    return numbers


def describe(top):
    """What a program can see of a folder, but for inode numbers and recent times."""
    found, pending, first_names = {}, [top], {}
    while pending:
        status = os.lstat(path := pending.pop())
        if stat.S_ISDIR(status.st_mode):
            pending += [f"{path}/{name}" for name in sorted(os.listdir(path))]
            contents = links = None
        else:
            links = status.st_nlink
            contents = os.readlink(path) if stat.S_ISLNK(status.st_mode) else None
            if stat.S_ISREG(status.st_mode):
                with open(path, "rb") as file:
                    contents = file.read()
                if len(contents) > 1000:
                    contents = len(contents), zlib.crc32(contents)
        names = [name for name in os.listxattr(path, follow_symlinks=False) if "user." in name]
        found[path] = {
            "mode": oct(status.st_mode),
            "owner": (status.st_uid - os.getuid(), status.st_gid - os.getgid()),
            "time": status.st_mtime_ns if status.st_mtime_ns < OLD else "recent",
            "contents": contents,
            "links": links,
            "same as": first_names.setdefault((status.st_dev, status.st_ino), path),
            "attributes": {name: os.getxattr(path, name) for name in names},
        }
    return found


if __name__ == "__main__":
    top, operations = sys.argv[1], eval(sys.argv[2])
    print((describe(top), apply(operations), describe(top)))
