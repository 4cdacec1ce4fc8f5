"""What Hutch adds to every image: a layer of mount points and names, and the mounts on them."""

import os
import stat
from functools import partial
from pathlib import Path

from hutch.core.config import Mount
from hutch.core.network.certificates import BUNDLE_VARIABLES
from hutch.errors import ConfigError
from hutch.worker.gateway.namespace import RESOLV_CONF
from hutch.worker.images import sudo
from hutch.worker.images.store import Image
from hutch.worker.layers.copier import copy_attributes
from hutch.worker.layers.overlay import Bind
from hutch.worker.layers.store import LayerStore, Stack
from hutch.worker.layers.view import View
from hutch.worker.sandbox.runtime import HOSTNAME, INIT, Runtime
from hutch.worker.system.mounts import EMPTY, SYSFS
from hutch.worker.system.parent import ParentProcess

OBJECTS, GATEWAY, TOOLS = "/.hutch/objects", "/.hutch/gateway", "/.hutch/tools"

_FILES = {
    INIT: "",
    "/etc/hostname": f"{HOSTNAME}\n",
    "/etc/hosts": f"127.0.0.1 localhost {HOSTNAME}\n::1 localhost ip6-localhost ip6-loopback\n",
    "/etc/resolv.conf": RESOLV_CONF,
}
_SUDO, _SUDO_LINK, _SUDO_RULES = "/.hutch/sudo", "usr/local/bin/sudo", "etc/sudoers.d/hutch"
_KEPT_BY_SUDO = " ".join(
    (*BUNDLE_VARIABLES, "APT_CONFIG", "DEBIAN_FRONTEND", "NPM_CONFIG_GLOBALCONFIG", "PIP_INDEX_URL")
)
_IF_MISSING = {
    "etc/passwd": ("root:x:0:0:root:/root:/bin/sh\n", 0o644),
    "etc/group": ("root:x:0:\n", 0o644),
    # Without it, glibc gives only the first of localhost's two addresses.
    "etc/host.conf": ("multi on\n", 0o644),
    # A machine keeps its mirrors and certificates in files, so they apply under `sudo` too.
    _SUDO_RULES: (f'Defaults env_keep += "{_KEPT_BY_SUDO}"\n', 0o440),
}


def scaffolded(store: LayerStore, image: Image, folders: tuple[str, ...] = ()) -> Stack:
    """The image's layers and one more, so that mounting changes nothing in a step."""
    wanted = ("/proc", "/dev", "/sys", "/tmp", "/etc", "/root", OBJECTS, GATEWAY, TOOLS, *folders)
    key = f"scaffold {image.layers} {wanted} {_FILES} {_IF_MISSING} {sudo.FOR_IMAGES}"
    with store.building(key):
        if not (layer := store.recall(key)):
            with store.draft() as draft:
                below = store.view(image.layers)
                for folder in wanted:
                    _add_folder(draft, below, folder.strip("/"))
                for path, text in _FILES.items():
                    Path(f"{draft}{path}").write_text(text)
                for path, (text, mode) in _IF_MISSING.items():
                    if not below.find(path) and _add_folder(draft, below, os.path.dirname(path)):
                        (draft / path).write_text(text)
                        (draft / path).chmod(mode)
                if not image.is_host:
                    _add_sudo(draft, below)
                store.remember(key, layer := (store.seal(draft),))
    return (*image.layers, *layer)


def is_scaffolding(path: str, view: View) -> bool:
    """Whether a path, relative to the root, is Hutch's own and so belongs in no image."""
    if path == _SUDO_LINK and (found := view.find(path)):
        return stat.S_ISLNK(found.status.st_mode) and os.readlink(found.source) == _SUDO
    return f"/{path}" in _FILES or path == _SUDO_RULES or path.partition("/")[0] == ".hutch"


def _add_sudo(layer: Path, below: View) -> None:
    has_one = any(map(below.find, (_SUDO_LINK, "usr/bin/sudo", "bin/sudo")))
    if not has_one and _add_folder(layer, below, os.path.dirname(_SUDO_LINK)):
        (script := Path(f"{layer}{_SUDO}")).write_text(sudo.FOR_IMAGES)
        script.chmod(0o755)
        (layer / _SUDO_LINK).symlink_to(_SUDO)


def _add_folder(layer: Path, below: View, path: str) -> bool:
    """False if the image has a link on the way, which is then followed when mounting."""
    parent = os.path.dirname(path)
    if (layer / path).is_dir():
        return True
    if parent and not _add_folder(layer, below, parent):
        return False
    found = below.find(path)
    is_folder = found and stat.S_ISDIR(found.status.st_mode)
    if found and not is_folder and path not in ("proc", "dev", "sys", "etc", ".hutch"):
        return False
    (layer / path).mkdir()
    if found and is_folder:
        copy_attributes(found.source, str(layer / path), found.status)
    elif path == "tmp":
        (layer / path).chmod(0o1777)
    return True


def init_binds(runtime: Runtime | None) -> list[Bind]:
    """What every container needs. The file tools cannot replace what is mounted on."""
    binds = [Bind("/proc", EMPTY), Bind("/dev", EMPTY), Bind("/sys", SYSFS)]
    return [*binds, Bind(INIT, runtime.init)] if runtime and runtime.init else binds


def image_binds(image: Image) -> list[Bind]:
    return [Bind(path, path) for path in image.binds if os.path.exists(path)]


def mount_bind(mount: Mount, parent: ParentProcess | None) -> Bind:
    if not os.path.exists(mount.source):
        raise ConfigError(
            f"the mount {mount.source} does not exist", hint="Make it, or take it out of `mounts`."
        )
    if parent is None:
        return Bind(mount.to, mount.source, mount.writable, watched=mount.source)
    make_tree = partial(parent.idmapped_tree, mount.source, writable=mount.writable)
    return Bind(mount.to, make_tree, mount.writable, watched=mount.source)
