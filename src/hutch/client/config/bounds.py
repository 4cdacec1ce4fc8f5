"""Comparing the bounds of two configs. No I/O."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

from msgspec.structs import asdict, replace

from hutch.core.config import Budget, Config, Files, Limits, Network
from hutch.core.network.rules import parse_rule
from hutch.core.text import size_text

_STRICTNESS = ("open", "allow", "off")

LimitSection = TypeVar("LimitSection", Limits, Budget)


def only_bounds(config: Config) -> Config:
    network, files = config.network, config.files
    return Config(
        network=Network(mode=network.mode, allow=network.allow, deny=network.deny),
        files=Files(read_only=files.read_only, hidden=files.hidden),
        limits=config.limits,
        budget=config.budget,
        checks=config.checks,
    )


def capped_by(config: Config, cap: Config) -> Config:
    """`config`, restricted so that it allows nothing that `cap` forbids."""
    requests = _lower_of_each(config.budget.requests, cap.budget.requests)
    return replace(
        config,
        network=_capped_network(config.network, cap.network),
        files=replace(
            config.files,
            read_only=_union(config.files.read_only, cap.files.read_only),
            hidden=_union(config.files.hidden, cap.files.hidden),
        ),
        limits=_lower_limits(config.limits, cap.limits),
        budget=replace(_lower_limits(config.budget, cap.budget), requests=requests),
    )


def relaxed_bounds(old: Config, new: Config) -> Iterator[str]:
    """A line for each thing that `new` allows and `old` did not, and for each changed check."""
    yield from _relaxed_network(old.network, new.network)
    for key in ("read_only", "hidden"):
        for glob in getattr(old.files, key):
            if glob not in getattr(new.files, key) and glob not in new.files.hidden:
                yield f"files.{key}: {glob} is gone"
    for section, before, after in (
        ("limits", _numeric_limits(old.limits), _numeric_limits(new.limits)),
        ("budget", _numeric_limits(old.budget), _numeric_limits(new.budget)),
        ("budget.requests", old.budget.requests, new.budget.requests),
    ):
        for key, was in before.items():
            if key not in after:
                yield f"{section}.{key}: the bound of {limit_text(key, was)} is gone"
            elif after[key] > was:
                now = limit_text(key, after[key])
                yield f"{section}.{key}: up from {limit_text(key, was)} to {now}"
    for name, command in old.checks.items():
        if name not in new.checks:
            yield f"checks.{name}: `{command}` is gone"
        elif new.checks[name] != command:
            yield f"checks.{name}: `{command}` is now `{new.checks[name]}`"


def _relaxed_network(old: Network, new: Network) -> Iterator[str]:
    before, after = _STRICTNESS.index(old.mode), _STRICTNESS.index(new.mode)
    if after < before:
        yield f"network.mode: {old.mode} is now {new.mode}"
    if new.mode == "off":
        return
    if after <= before:
        for rule in new.allow:
            if not _is_covered(rule, old.allow):
                yield f"network.allow: {rule} is new"
    for rule in old.deny:
        if not _is_covered(rule, new.deny):
            yield f"network.deny: {rule} is gone"


def _capped_network(network: Network, cap: Network) -> Network:
    allow = network.allow
    if cap.mode == "allow" and network.mode == "open":
        allow = cap.allow
    elif cap.mode == "allow":
        # Of two rules that only overlap, neither is kept.
        allow = _union(
            (rule for rule in network.allow if _is_covered(rule, cap.allow)),
            (rule for rule in cap.allow if _is_covered(rule, network.allow)),
        )
    mode = max(network.mode, cap.mode, key=_STRICTNESS.index)
    return replace(network, mode=mode, allow=allow, deny=_union(network.deny, cap.deny))


def _is_covered(rule: str, rules: Sequence[str]) -> bool:
    return rule in rules or any(parse_rule(each).includes(parse_rule(rule)) for each in rules)


def _union(first: Iterable[str], second: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys((*first, *second)))


def _numeric_limits(section: Limits | Budget) -> dict[str, Any]:
    return {key: value for key, value in asdict(section).items() if isinstance(value, int | float)}


def _lower_limits(section: LimitSection, cap: LimitSection) -> LimitSection:
    return replace(section, **_lower_of_each(_numeric_limits(section), _numeric_limits(cap)))


def _lower_of_each(amounts: dict[str, Any], caps: dict[str, Any]) -> dict[str, Any]:
    return amounts | {key: min(cap, amounts.get(key, cap)) for key, cap in caps.items()}


def limit_text(key: str, value: float) -> str:
    return size_text(value) if key in ("memory", "disk") else f"{value:,.10g}"
