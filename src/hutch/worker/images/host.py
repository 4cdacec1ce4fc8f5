"""The `host` image: this machine's tools and none of its data."""

import hashlib
import os
import re
import shutil
import stat
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from hutch.wire.messages.images import ProvideHostImage
from hutch.worker.images import sudo
from hutch.worker.images.packaged_defaults import DPKG_STATUS, packaged_defaults
from hutch.worker.images.store import SYSTEM_PATH, Image, ImageStore
from hutch.worker.images.toolchains import HOME, Toolchains
from hutch.worker.layers.root import FOLDER, Root
from hutch.worker.layers.store import LayerStore, Stack
from hutch.worker.system import linux
from hutch.worker.system.id_maps import container_id_count

_FORMAT_VERSION = 3
"""Increase it when this code would build a different image from the same machine."""

# What programs need from /etc. Nothing here names a user, a host or a login.
_ETC_INCLUDED = re.compile(
    r"alternatives|ld\.so\..*|ld-musl-.*|ssl|pki|ca-certificates|crypto-policies|.*[-_]release"
    r"|debian_version|localtime|timezone|protocols|services|mime\.types|magic|shells|inputrc"
    r"|terminfo|fonts|xml|java.*|maven|python[\d.]*|perl|php|R|texmf|chromium(\.d)?|vim|groff"
)
_ETC_EXCLUDED = re.compile(r"private|.*\.key|settings\.xml|.*\.password|entitlement|consumer|nssdb")
# Packaged, but of no use here. The machine's PAM rules include files that no package holds,
# and a login shell's files would undo PATH.
_NOT_DEFAULTS = re.compile(r"/etc/(apt|dpkg|pam\.d|profile|profile\.d|sudo.*|cron.*|init\.d)(/.*)?")

_FOLDERS = {
    **dict.fromkeys(("etc/pam.d", "etc/skel", "home", "run", "var/log", "var/mail"), 0o755),
    **dict.fromkeys(("run/lock", "var/tmp", "tmp"), 0o1777),
}
_LINKS = {"/etc/mtab": "/proc/self/mounts", "/var/run": "/run", "/var/lock": "/run/lock"}
_OWN_PROGRAMS = "/.host/bin"
_PACKAGE_MANAGERS = ("apt", "apt-get", "dnf", "yum", "apk", "pacman", "zypper")
_NO_PACKAGES = """#!/bin/sh
echo "${0##*/}: the host image is read-only, and system packages need an OCI image." >&2
echo 'Set one, such as image = "debian:12" in .hutch/config.toml or with environment_config.' >&2
exit 1
"""
_OWN_FILES = {
    # PAM uses this for every service that has no file of its own.
    "etc/pam.d/other": "auth sufficient pam_rootok.so\nauth required pam_unix.so\n"
    "account required pam_permit.so\nsession required pam_permit.so\n"
    "password required pam_unix.so sha512\n",
    "etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
}
_BASE_ACCOUNTS = Path("/usr/share/base-passwd")
"""The users and groups that every Debian system starts with, which its programs expect."""
_POSTGRES_PROGRAMS, _POSTGRES_ID = ("/usr/lib/postgresql", "/usr/bin/postgres"), 70
_VARIABLES = {
    "HOME": HOME,
    "LANG": "C.UTF-8",
    # The machine's own folders are read-only, so packages go to the home folder.
    "NPM_CONFIG_PREFIX": f"{HOME}/.local",
    "PIP_BREAK_SYSTEM_PACKAGES": "1",
}


def provide_host_image(store: ImageStore, request: ProvideHostImage) -> Image:
    tools = Toolchains(request)
    settings = {
        f"/etc/{name}": _size_and_mtime(f"/etc/{name}")
        for name in sorted(filter(_ETC_INCLUDED.fullmatch, os.listdir("/etc")))
    }
    programs = {path: _size_and_mtime(source) for path, source in tools.copies.items()}
    search_path = [
        _OWN_PROGRAMS,
        f"{HOME}/.local/bin",
        *tools.search_path,
        f"{HOME}/.cargo/bin",
        f"{HOME}/go/bin",
        *SYSTEM_PATH.split(":"),
    ]
    env = _VARIABLES | tools.variables | {"PATH": ":".join(dict.fromkeys(search_path))}
    packages = _size_and_mtime(DPKG_STATUS)
    id = f"host:{_digest(packages, settings, programs, tools.binds, tools.links, env)}"
    with store.layers.building(id):
        if image := store.find(id):
            store.touch(image)
            return image
        # The copies can be large, and seldom change, so they get a layer of their own.
        stack = _layer(store.layers, _digest(programs), lambda root: _copy_programs(root, tools))
        stack += _layer(store.layers, _digest("defaults", packages), _copy_defaults)
        stack += _layer(
            store.layers,
            _digest(packages, settings, tools.binds, tools.links),
            lambda root: _build_skeleton(root, tools, list(settings)),
        )
        image = Image(id=id, layers=stack, binds=tuple(tools.binds), env=env, command=("sh",))
        store.save(image)
        return image


class ProgramsUsed(Struct, frozen=True):
    """Which copied programs a build had, so that an unrelated new one does not outdate it."""

    layer: str
    names: frozenset[str]
    """The programs that it ran, and the words of its commands."""

    @classmethod
    def of(cls, image: Image, lines: Iterable[str]) -> "ProgramsUsed":
        return cls(image.layers[0], frozenset(re.findall(r"[\w.+-]+", " ".join(lines))))

    def are_in(self, image: Image, layers: LayerStore) -> bool:
        """Whether none has changed or gone, and no new one has a name that was used."""
        if self.layer == image.layers[0]:
            return True
        if not layers.retain([self.layer]):
            return False
        old, new = (
            {
                (path, found.status.st_size, found.status.st_mtime_ns)
                for path, found in layers.view([layer]).walk()
                if not stat.S_ISDIR(found.status.st_mode)
            }
            for layer in (self.layer, image.layers[0])
        )
        return old <= new and self.names.isdisjoint(os.path.basename(it[0]) for it in new - old)


def without_programs(image: Image) -> str:
    """A name for a host image that leaves out the programs which were copied into it."""
    return f"host:{_digest(image.layers[1:], image.binds, image.env)}"


def at_home(variables: dict[str, str], home: str) -> dict[str, str]:
    """The image's variables for another user, who keeps what `setup` installed for root."""
    search_path = []
    for folder in variables["PATH"].split(":"):
        if (part := folder.removeprefix(f"{HOME}/")) in (".local/bin", ".cargo/bin", "go/bin"):
            search_path.append(os.path.join(home, part))
        search_path.append(folder)
    path = ":".join(dict.fromkeys(search_path))
    return variables | {"PATH": path, "NPM_CONFIG_PREFIX": os.path.join(home, ".local")}


def share_roots_packages(root: Root, home: str, owner: tuple[int, int]) -> None:
    """Let another user's Python find what `setup` installed, which pip put in root's home."""
    if not (root.is_folder(_OWN_PROGRAMS) and root.is_folder(f"{HOME}/.local/lib")):
        return
    # This fails for a home that is mounted from the machine, which is to stay as it is.
    os.close(root.open(home, FOLDER, linux.RESOLVE_NO_XDEV))
    with linux.descriptor(root.open(f"{HOME}/.local/lib", FOLDER)) as folder:
        versions = [name for name in os.listdir(folder) if re.fullmatch(r"python[\d.]+t?", name)]
    with root.at(home, owner) as own:
        for site in (f".local/lib/{version}/site-packages" for version in versions):
            if not own.is_folder(site):
                line = f"import site; site.addsitedir('{HOME}/{site}')\n"
                own.write(f"{site}/hutch-setup.pth", [line.encode()])


def _layer(layers: LayerStore, digest: str, fill: Callable[[Path], None]) -> Stack:
    with layers.building(key := f"host {digest}"):
        if (stack := layers.recall(key)) is None:
            with layers.draft() as draft:
                fill(draft)
                layers.remember(key, stack := (layers.seal(draft),))
        return stack


def _copy_programs(root: Path, tools: Toolchains) -> None:
    copied: dict[tuple[int, int], Path] = {}
    for path, source in tools.copies.items():
        with suppress(FileNotFoundError, PermissionError):
            status, copy = os.stat(source), _make_parents(root, path)
            # rustup is one program under a dozen names.
            if (first := copied.setdefault((status.st_dev, status.st_ino), copy)) != copy:
                os.link(first, copy)
            else:
                _copy_file(source, copy, status)


def _copy_defaults(root: Path) -> None:
    for path, contents, status in packaged_defaults():
        if not (
            _NOT_DEFAULTS.fullmatch(path) or any(map(_ETC_EXCLUDED.fullmatch, path.split("/")))
        ):
            (copy := _make_parents(root, path)).write_bytes(contents)
            _copy_status(copy, status)


def _write_accounts(root: Path) -> None:
    """None comes from the machine's own lists, and none has a password."""
    etc, shell = root / "etc", "/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh"
    users = [f"root:x:0:0:root:{HOME}:{shell}", "nobody:x:65534:65534::/:/bin/sh"]
    groups = ["root:x:0:", "nogroup:x:65534:"]
    if any(map(os.path.exists, _POSTGRES_PROGRAMS)):
        # The server refuses root, and its package would have made all this.
        users.append(f"postgres:x:{_POSTGRES_ID}:{_POSTGRES_ID}::/var/lib/postgresql:{shell}")
        groups.append(f"postgres:x:{_POSTGRES_ID}:")
        for folder, mode in (("var/lib/postgresql", 0o755), ("run/postgresql", 0o1777)):
            (made := _make_parents(root, folder)).mkdir(exist_ok=True)
            made.chmod(mode)
            if container_id_count() > _POSTGRES_ID:
                os.chown(made, _POSTGRES_ID, _POSTGRES_ID)
    for name, shadow, rest, lines in (
        ("passwd", "shadow", "*:::::::", users),
        ("group", "gshadow", "*::", groups),
    ):
        rows = {line.partition(":")[0]: line for line in lines}
        with suppress(OSError):
            for line in (_BASE_ACCOUNTS / f"{name}.master").read_text().splitlines():
                rows.setdefault(line.partition(":")[0], line.replace(":*:", ":x:", 1))
        (etc / name).write_text("".join(f"{line}\n" for line in rows.values()))
        (etc / shadow).write_text("".join(f"{each}:{rest}\n" for each in rows))
        (etc / shadow).chmod(0o600)


def _build_skeleton(root: Path, tools: Toolchains, settings: list[str]) -> None:
    for folder in (*_FOLDERS, HOME, *tools.binds):
        _make_parents(root, folder).mkdir(exist_ok=True)
    for folder, mode in _FOLDERS.items():
        (root / folder).chmod(mode)
    for name, text in _OWN_FILES.items():
        (root / name).write_text(text)
    _write_accounts(root)
    scripts = dict.fromkeys(_PACKAGE_MANAGERS, _NO_PACKAGES) | {"sudo": sudo.FOR_HOST}
    for name, text in scripts.items():
        script = _make_parents(root, f"{_OWN_PROGRAMS}/{name}")
        script.write_text(text)
        script.chmod(0o755)
    for path in settings:
        _copy_public(path, _make_parents(root, path))
    # Last and deepest first, so that nothing is written through a link.
    for path, target in sorted((_LINKS | tools.links).items(), reverse=True):
        with suppress(FileExistsError):
            _make_parents(root, path).symlink_to(target)


def _copy_public(source: str, copy: Path) -> None:
    """Copy what every user of the machine may read."""
    with suppress(FileNotFoundError, PermissionError):
        status = os.lstat(source)
        if not status.st_mode & stat.S_IROTH or _ETC_EXCLUDED.fullmatch(copy.name):
            return
        if stat.S_ISLNK(status.st_mode):
            copy.symlink_to(os.readlink(source))
        elif stat.S_ISREG(status.st_mode):
            _copy_file(source, copy, status)
        elif stat.S_ISDIR(status.st_mode):
            copy.mkdir()
            for name in os.listdir(source):
                _copy_public(f"{source}/{name}", copy / name)


def _copy_file(source: str, copy: Path, status: os.stat_result) -> None:
    shutil.copyfile(source, copy)
    _copy_status(copy, status)


def _copy_status(copy: Path, status: os.stat_result) -> None:
    copy.chmod(0o755 if status.st_mode & 0o111 else 0o644)
    os.utime(copy, ns=(status.st_mtime_ns, status.st_mtime_ns))


def _make_parents(root: Path, path: str) -> Path:
    target = root / path.lstrip("/")
    target.parent.mkdir(parents=True, exist_ok=True)
    return target


def _size_and_mtime(path: str) -> tuple[int, int] | None:
    with suppress(OSError):
        status = os.stat(path)
        return status.st_size, status.st_mtime_ns
    return None


def _digest(*inputs: object) -> str:
    return hashlib.sha256(ascii((_FORMAT_VERSION, inputs)).encode()).hexdigest()[:24]
