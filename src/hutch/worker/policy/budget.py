"""What a family of environments may spend, and has spent.

A fork's folder holds a hard link to its parent's ledger, which so lasts as long as any of them.
"""

import os
import threading
from collections.abc import Callable, Collection
from pathlib import Path
from weakref import WeakSet, WeakValueDictionary

import msgspec
from msgspec.structs import asdict, replace

from hutch.core.config import Budget
from hutch.core.network.rules import parse_rule
from hutch.core.text import counted
from hutch.errors import OverBudget
from hutch.wire.messages.network import Balance, Spent

_KINDS = ("steps", "minutes", "tokens", "usd")


class Ledger:
    def __init__(self, balance: Balance) -> None:
        self.balance = balance
        self.lock = threading.Lock()
        self.accounts: WeakSet[Account] = WeakSet()


class Ledgers:
    """Gives all links to one file the same `Ledger`."""

    def __init__(self) -> None:
        self._open: WeakValueDictionary[int, Ledger] = WeakValueDictionary()
        self._lock = threading.Lock()

    def at(self, path: Path, limits: Budget) -> Ledger:
        with self._lock:
            is_new = not path.exists()
            if is_new:
                path.touch()
            inode = path.stat().st_ino
            # A deleted ledger's inode can be given out again.
            ledger = None if is_new else self._open.get(inode)
            if ledger is None:
                self._open[inode] = ledger = Ledger(_read(path, limits))
            return ledger


class Account:
    """One environment's hold on a ledger."""

    def __init__(self, ledger: Ledger, path: Path, name: str, on_change: Callable[[], None]):
        self.path = path
        self._ledger = ledger
        self._name = name
        self._on_change = on_change
        with ledger.lock:
            ledger.accounts.add(self)
        if not path.stat().st_size:
            self._store()

    @property
    def limits(self) -> Budget:
        return self._ledger.balance.limits

    @property
    def spent(self) -> Spent:
        return self._ledger.balance.spent

    def balance(self) -> Balance:
        with self._ledger.lock:
            spent = replace(self.spent, requests=dict(self.spent.requests))
            return Balance(limits=self.limits, spent=spent)

    def seconds_left(self) -> float | None:
        minutes = self.limits.minutes
        return None if minutes is None else minutes * 60 - self.spent.seconds

    def exhausted(self, kinds: Collection[str] = _KINDS) -> str | None:
        """The first of these that is used up."""
        limits, spent = asdict(self.limits), asdict(self.spent)
        spent["minutes"] = spent["seconds"] / 60
        return next((k for k in kinds if limits[k] is not None and spent[k] >= limits[k]), None)

    def check(self, kinds: Collection[str] = _KINDS) -> None:
        if kind := self.exhausted(kinds):
            limit = getattr(self.limits, kind)
            amount = (
                f"${limit:g}"
                if kind == "usd"
                else f"{limit:,.10g} {kind[: -1 if limit == 1 else None]}"
            )
            raise self._over(amount, f"--{kind} N")

    def spend(self, *, steps: int = 0, seconds: float = 0, tokens: int = 0, usd: float = 0) -> None:
        with self._ledger.lock:
            was = self.exhausted()
            spent = self.spent
            spent.steps += steps
            spent.seconds += seconds
            spent.tokens += max(tokens, 0)
            spent.usd += max(usd, 0)
            self._store()
        if self.exhausted() != was:
            self._announce()

    def take_request(self, rules: Collection[str]) -> None:
        """Count a request under each of these keys of `limits.requests`, unless one is used up."""
        with self._ledger.lock:
            for rule in rules:
                if self.spent.requests.get(rule, 0) >= (limit := self.limits.requests[rule]):
                    amount = f"{counted(limit, 'request')} to {rule}"
                    raise self._over(amount, f"--requests '{rule}=N'")
            for rule in rules:
                self.spent.requests[rule] = self.spent.requests.get(rule, 0) + 1
            self._store()

    def set_limits(self, changes: Budget) -> None:
        """Those that `changes` leaves out stay."""
        for rule in changes.requests:
            parse_rule(rule)
        given = {kind: limit for kind, limit in asdict(changes).items() if limit is not None}
        with self._ledger.lock:
            given["requests"] = self.limits.requests | changes.requests
            self._ledger.balance = Balance(limits=replace(self.limits, **given), spent=self.spent)
            self._store()
        self._announce()

    def close(self) -> None:
        with self._ledger.lock:
            self._ledger.accounts.discard(self)

    def _over(self, amount: str, option: str) -> OverBudget:
        return OverBudget(
            f"the budget of {amount} is spent",
            hint="The work so far is kept. "
            f"Only the user can raise it: `hutch budget {self._name} {option}`.",
        )

    def _announce(self) -> None:
        with self._ledger.lock:
            accounts = list(self._ledger.accounts)
        for account in accounts:
            account._on_change()

    def _store(self) -> None:
        # In place, for the links' sake; in one write, so that a kill cannot tear it.
        descriptor = os.open(self.path, os.O_WRONLY)
        try:
            size = os.fstat(descriptor).st_size
            os.write(descriptor, msgspec.json.encode(self._ledger.balance).ljust(size))
        finally:
            os.close(descriptor)


def _read(path: Path, limits: Budget) -> Balance:
    # A file that is empty, or all zeros, was new when the power failed.
    if not (stored := path.read_bytes().strip(b"\0")):
        return Balance(limits=limits, spent=Spent())
    try:
        return msgspec.json.decode(stored, type=Balance)
    except msgspec.DecodeError:
        # What was spent is unknown, so all of it counts as spent until the user raises it.
        spent = Spent(
            steps=limits.steps or 0,
            seconds=(limits.minutes or 0) * 60,
            tokens=limits.tokens or 0,
            usd=limits.usd or 0,
            requests=dict(limits.requests),
        )
        return Balance(limits=limits, spent=spent)
