"""What the engine sees: the environment's files, so that `-v` works, and its own on top."""

import itertools
import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from hutch.errors import Unavailable
from hutch.worker.docker import programs
from hutch.worker.docker.underlay import CRUN, DATA_ROOT, OWN_PROGRAMS, SETTINGS
from hutch.worker.images.store import SYSTEM_PATH
from hutch.worker.layers.overlay import Overlay
from hutch.worker.layers.root import Root, explained
from hutch.worker.system import linux
from hutch.worker.system.linux import descriptor
from hutch.worker.system.mounts import PRIVATE

_IMAGE_PATH = f"{SYSTEM_PATH}:/usr/libexec/docker"
_LIBRARY_CACHE = "/etc/ld.so.cache"
# The engine and its builder call `runc`, which cannot do without cgroups. An older crun refuses
# `--keep` and the version of a recent spec. The kernel refuses the writable /sys of `--privileged`.
_RUNC = """
for word; do
    [ "$previous" = --bundle ] && file=$word/config.json
    previous=$word
    shift
    case $word in
    --keep) ;;
    delete) set -- "$@" delete --force ;;
    *) set -- "$@" "$word"
    esac
done
replace() {
    case $spec in *"$1"*)
        rest=${spec#*"$1"}
        spec=${spec%%"$1"*}$1$3$2${rest#*"$2"}
    esac
}
if [ -n "$file" ]; then
    read -r spec <"$file"
    replace '"ociVersion":"' '"' 1.0.2
    replace '"source":"sysfs","options":[' ] '"nosuid","noexec","nodev","ro"'
    printf %s "$spec" >"$file"
fi
exec "$crun" --cgroup-manager=disabled "$@"
"""
_numbers = itertools.count()


class FileSystem(NamedTuple):
    root: Path
    run: Path
    """The engine's /run, as the worker reaches it."""
    search_path: str


@contextmanager
def mounted(overlay: Overlay, data: Path, settings: bytes) -> Iterator[FileSystem]:
    """A container that starts during the block keeps its copy of the mounts."""
    top = PRIVATE / f"docker-{next(_numbers)}"
    with ExitStack() as undo:
        top.mkdir()
        undo.callback(top.rmdir)
        linux.mount("hutch", top, "tmpfs", 0, "mode=755,size=256m")
        undo.callback(linux.unmount, top)
        for name in ("root", "run", "cgroup", "programs", "settings", "settings/certs.d"):
            (top / name).mkdir()
        (top / "settings/daemon.json").write_bytes(settings)
        linux.mount(str(overlay.path), top / "root", "", linux.MS_BIND | linux.MS_REC)
        root = undo.enter_context(Root(os.open(top / "root", os.O_PATH)))
        _bind(root, "/run", top / "run")
        _bind(root, DATA_ROOT, data)
        _bind(root, SETTINGS, top / "settings")
        if overlay.root.is_folder(certificates := f"{SETTINGS}/certs.d"):
            with descriptor(overlay.root.open(certificates, os.O_PATH)) as folder:
                _bind(root, certificates, folder)
        if root.is_folder("/sys/fs/cgroup"):
            _bind(root, "/sys/fs/cgroup", top / "cgroup")
        _bind(root, OWN_PROGRAMS, top / "programs")
        yield FileSystem(top / "root", top / "run", _add_programs(root, top / "programs"))


def _add_programs(root: Root, folder: Path) -> str:
    """Returns the engine's PATH."""
    lacking = [name for name in programs.ENGINE if not _in_image(root, name)]
    crun = _in_image(root, "crun") or _in_image(root, "crun", os.path.dirname(CRUN))
    if crun and not lacking:
        shell, search_path = "/bin/sh", f"{OWN_PROGRAMS}:{_IMAGE_PATH}"
    elif missing := programs.missing_on_runner():
        raise Unavailable(
            f"the image lacks {', '.join(lacking or ['crun'])}, and the runner lacks "
            f"{', '.join(missing)}",
            hint=programs.INSTALL_HINT,
        )
    else:
        _add_runners_programs(root)
        shell, crun, search_path = f"{OWN_PROGRAMS}/sh", "crun", OWN_PROGRAMS
    (folder / "runc").write_text(f"#!{shell}\ncrun={crun}\n{_RUNC}")
    (folder / "runc").chmod(0o755)
    return search_path


def _add_runners_programs(root: Root) -> None:
    """They start themselves anew, so their loader and libraries must be at the usual paths."""
    names = (*programs.ENGINE, *programs.OPTIONAL, "crun", "sh")
    binaries = {name: binary for name in names if (binary := programs.on_runner(name))}
    for name, binary in binaries.items():
        _bind(root, f"{OWN_PROGRAMS}/{name}", binary.path, writable=False)
    folders = {os.path.dirname(path) for each in binaries.values() for path in each.libraries}
    folders |= {os.path.dirname(each.loader) for each in binaries.values() if each.loader}
    for folder in sorted(folders | set(map(os.path.realpath, folders))):
        _bind(root, folder, folder, writable=False)
    if os.path.exists(_LIBRARY_CACHE) and _in_image(root, "ld.so.cache", "/etc"):
        _bind(root, _LIBRARY_CACHE, _LIBRARY_CACHE, writable=False)


def _in_image(root: Root, name: str, search_path: str = _IMAGE_PATH) -> str | None:
    for path in (f"{folder}/{name}" for folder in search_path.split(":")):
        with suppress(OSError):
            if stat.S_ISREG(root.status(path).st_mode):
                return path
    return None


def _bind(root: Root, path: str, source: str | Path | int, *, writable: bool = True) -> None:
    """A writable one keeps setuid programs working, as containers need."""
    with descriptor(linux.clone_tree(source)) as tree, explained(path):
        if not writable:
            linux.restrict_tree(tree, writable=False)
        try:
            target = root.open(path, os.O_PATH)
        except FileNotFoundError:
            target = root.make_mount_point(path, os.fstat(tree).st_mode)
        with descriptor(target):
            linux.attach_tree(tree, target)
