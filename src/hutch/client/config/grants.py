"""The access to the user's machine that a config asks for, as lines of text.

A line is shown to the user, and its digest records their trust. So it holds everything that they
agree to, and changing its wording revokes that trust. Symbolic links in paths are resolved, because
a merge can change where a link leads.
"""

import hashlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

import msgspec

from hutch.client.config.folders import command_folder
from hutch.client.config.sources import real_path
from hutch.core.config import Config, Model, Network
from hutch.core.feature_names import host_of
from hutch.core.image_names import HOST, BuildName, FileName, parse_image
from hutch.core.network.addresses import canonical_host, is_internal_name
from hutch.core.network.rules import parse_rule


def grants(config: Config, root: Path) -> list[str]:
    return list(_access_lines(config, root))


def public_looking_names(network: Network) -> dict[str, str]:
    """The `allow` rules for one name that need no trust as written, each with its name."""
    names = {rule: parse_rule(rule).name or "*" for rule in network.allow if not _is_local(rule)}
    static = set(map(canonical_host, network.hosts))
    return {rule: name for rule, name in names.items() if name[0] != "*" and name not in static}


def _access_lines(config: Config, root: Path) -> Iterator[str]:
    installed = config.container.features
    images = {f"services.{name}.image": each.image for name, each in config.services.items()}
    for key, image in ({"image": config.image or HOST} | images).items():
        if image != HOST and (access := _image_access(image, root)):
            yield f"{key}: {access}"
    for reference in dict.fromkeys([*config.features, *(it.reference for it in installed)]):
        if (host := host_of(reference)) and _is_local(host):
            yield f"features: fetches {reference}"
    if config.runner not in (None, "local"):
        yield f"runner: {config.runner}"
    if config.docker:
        yield "docker: runs an engine of its own, which can use more of the kernel"
    if config.nested:
        yield "nested: makes namespaces and mounts, which uses more of the kernel"
    for mount in config.mounts:
        access = "writable" if mount.writable else "read-only"
        yield f"mounts: {mount.source} at {mount.to}, {access}"
    for glob in config.files.include:
        yield f"files.include: copies in {glob}"
    for glob in config.git.refs:
        yield f"git.refs: shows the branches {glob}"
    for name, secret in config.secrets.items():
        hosts = ", ".join(secret.hosts)
        access = f"sent to {hosts}" if hosts else "readable inside"
        yield f"secrets.{name}: {_describe_reference(secret.source, root)}, {access}"
    for name, database in config.databases.items():
        tables = "any table" if database.tables is None else ", ".join(database.tables)
        allowed = ", ".join(database.allow)
        url = _describe_reference(database.url, root)
        yield f"databases.{name}: {url}, may {allowed} on {tables}"
    if config.model != Model():
        settings = msgspec.to_builtins(config.model)
        if config.model.api_key:
            settings["api_key"] = _describe_reference(config.model.api_key, root)
        yield "model: " + ", ".join(f"{key} {value}" for key, value in settings.items())
    for rule in config.network.allow:
        if _is_local(rule):
            yield f"network.allow: {rule}"
    for name, address in config.network.hosts.items():
        yield f"network.hosts: {name} leads to {address}"
    if config.network.ssh_agent:
        yield "network.ssh_agent: uses your SSH keys"
    for name, location in config.dependencies.items():
        if access := _dependency_access(location, root):
            yield f"dependencies.{name}: {access}"


def _image_access(image: str, root: Path) -> str | None:
    name = parse_image(image)
    if isinstance(name, FileName):
        return f"reads {real_path(root, name.path)}"
    if isinstance(name, BuildName):
        # The builder runs it outside every bound, so an edit needs trust again.
        file = Path(real_path(root, name.path))
        context = real_path(root, name.context or str(file.parent))
        edition = "given here" if name.text else _fingerprint(file)
        given = "".join(f", given {_describe_reference(it, root)}" for _, it in name.secrets)
        return f"builds {image} ({edition}) from {context}, with your Docker or Podman{given}"
    return f"pulls from {name.repository}" if name.host and _is_local(name.host) else None


def _dependency_access(location: str, root: Path) -> str | None:
    if found := re.match(r"https://([\w.-]+)[:/]", location):
        return location if _is_local(found[1]) else None
    if ":" in location:
        return location
    path = Path(real_path(root, location))
    return None if path.is_relative_to(root.resolve()) else f"reads {path}"


def _describe_reference(source: str, root: Path) -> str:
    scheme, _, path = source.partition("://")
    if scheme == "dotenv":
        file, _, name = path.rpartition("#")
        return f"dotenv://{real_path(root, file)}#{name}"
    if scheme == "file":
        return f"file://{real_path(root, path)}"
    if scheme == "cmd":
        # A script of the repository runs outside every bound, so an edit needs trust again.
        folders = dict.fromkeys([root, root / command_folder(path)])
        words = re.findall(r"[^\s'\";|&<>()]{1,255}", path)
        return source + "".join(
            f" ({word}: {_fingerprint(folder / word)})"
            for folder in folders
            for word in words
            if word[0] != "/" and os.path.isfile(folder / word)
        )
    return source


def _fingerprint(file: Path) -> str:
    if not file.is_file():
        return "missing"
    with file.open("rb") as opened:
        return f"edition {hashlib.file_digest(opened, 'sha256').hexdigest()[:32]}"


def _is_local(rule: str) -> bool:
    parsed = parse_rule(rule)
    return parsed.is_local or is_internal_name(parsed.name or "")
