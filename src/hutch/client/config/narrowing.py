"""The user's config, less whatever an existing environment may not reach. No I/O."""

from collections.abc import Mapping
from typing import TypeVar

from msgspec.structs import asdict, replace

from hutch.client.config.bounds import capped_by
from hutch.core.config import Config, Network
from hutch.core.network.addresses import MACHINE
from hutch.core.network.rules import parse_rule

T = TypeVar("T")


def narrowed_to(config: Config, cap: Config) -> Config:
    """Unlike `capped_by`, this also takes away grants: mounts, secrets, databases and refs."""
    capped = capped_by(config, cap)
    # A limit that `cap` leaves to the worker's default may be lowered, and not raised.
    unset = (key for key, value in asdict(cap.limits).items() if value is None)
    untrusted = {*config.limits.untrusted, *cap.limits.untrusted}
    untrusted |= {key for key in unset if getattr(config.limits, key) is not None}
    return replace(
        capped,
        network=_narrowed_network(capped.network, cap.network),
        files=replace(
            config.files,
            hidden=_ending_with(config.files.hidden, cap.files.hidden),
            read_only=_ending_with(config.files.read_only, cap.files.read_only),
        ),
        docker=config.docker and cap.docker,
        nested=config.nested and (cap.nested or cap.docker),
        git=replace(config.git, refs=tuple(it for it in config.git.refs if it in cap.git.refs)),
        mounts=tuple(mount for mount in config.mounts if mount in cap.mounts),
        secrets=_in_both(config.secrets, cap.secrets),
        databases=_in_both(config.databases, cap.databases),
        limits=replace(capped.limits, untrusted=tuple(sorted(untrusted))),
    )


def tightened_by(config: Config, other: Config) -> Config:
    """`config` with the bounds that `other` adds, and without the grants that `other` lacks.

    It takes no grant from `other`, not even an allow rule for what `config` reaches already.
    """
    capped, narrowed = capped_by(config, other), narrowed_to(other, config)
    writable = {(each.source, each.to): each.writable for each in other.mounts}
    return replace(
        config,
        network=replace(
            capped.network,
            allow=tuple(it for it in config.network.allow if it in narrowed.network.allow),
            hosts={it: to for it, to in config.network.hosts.items() if it in other.network.hosts},
            ssh_agent=narrowed.network.ssh_agent,
        ),
        docker=narrowed.docker,
        nested=config.nested and (other.nested or other.docker),
        files=replace(config.files, read_only=capped.files.read_only),
        limits=replace(capped.limits, untrusted=narrowed.limits.untrusted),
        mounts=tuple(
            replace(each, writable=each.writable and writable[each.source, each.to])
            for each in config.mounts
            if (each.source, each.to) in writable
        ),
        secrets={name: it for name, it in config.secrets.items() if name in other.secrets},
        databases={
            name: replace(it, allow=tuple(kind for kind in it.allow if kind in theirs.allow))
            for name, it in config.databases.items()
            if (theirs := other.databases.get(name))
        },
    )


def withheld(config: Config, narrowed: Config) -> list[str]:
    """The keys in which `narrowed` reaches less."""
    keys = ("network", "files", "mounts", "secrets", "databases", "docker", "nested")
    return [key for key in keys if getattr(config, key) != getattr(narrowed, key)]


def _narrowed_network(network: Network, cap: Network) -> Network:
    """An exact rule also reaches private addresses, which a wider rule of `cap` does not."""
    hosts = _in_both(network.hosts, cap.hosts)
    new = [rule for rule in network.allow if rule not in cap.allow]
    names = [
        text
        for text, rule in zip(new, map(parse_rule, new), strict=True)
        if rule.addresses is None and rule.name not in (MACHINE, *map(str.lower, hosts))
    ]
    return replace(
        network,
        allow=tuple(rule for rule in network.allow if rule in cap.allow or rule in names),
        hosts=hosts,
        ssh_agent=network.ssh_agent and cap.ssh_agent,
        untrusted=tuple(dict.fromkeys((*network.untrusted, *cap.untrusted, *names))),
    )


def _ending_with(patterns: tuple[str, ...], last: tuple[str, ...]) -> tuple[str, ...]:
    """The last pattern that matches decides, so no `!` can undo one of `last`."""
    return (*(each for each in patterns if each not in last), *last)


def _in_both(first: Mapping[str, T], second: Mapping[str, T]) -> dict[str, T]:
    return {name: value for name, value in first.items() if second.get(name) == value}
