"""What an environment and its forks may spend together, and what they have spent.

A fork's folder holds a hard link to its parent's ledger file, so the ledger lasts as long as any
environment that shares it.
"""

import os
import threading
from collections.abc import Collection
from pathlib import Path
from typing import Protocol
from weakref import WeakSet, WeakValueDictionary

import msgspec
from msgspec.structs import asdict, replace

from hutch.core.config import Budget
from hutch.core.network.rules import parse_rule
from hutch.core.records import Actor, ModelTurn, Step, StepKind
from hutch.core.text import counted
from hutch.errors import OverBudget
from hutch.wire.messages.network import Balance, Spent

_KINDS = ("steps", "minutes", "tokens", "usd")
_FREE_STEPS = (StepKind.CREATE, StepKind.FORK, StepKind.MESSAGE, StepKind.MODEL, StepKind.CHECK)


class Subscriber(Protocol):
    def budget_changed(self) -> None:
        """The limits were changed, or one of them has been reached."""


class Ledger:
    def __init__(self, balance: Balance) -> None:
        self.balance = balance
        self.lock = threading.Lock()
        self._subscribers: WeakSet[Subscriber] = WeakSet()

    def subscribe(self, subscriber: Subscriber) -> None:
        with self.lock:
            self._subscribers.add(subscriber)

    def unsubscribe(self, subscriber: Subscriber) -> None:
        with self.lock:
            self._subscribers.discard(subscriber)

    def notify(self) -> None:
        with self.lock:
            subscribers = list(self._subscribers)
        for subscriber in subscribers:
            subscriber.budget_changed()


class Ledgers:
    """Gives all links to one file the same `Ledger`."""

    def __init__(self) -> None:
        self._open: WeakValueDictionary[int, Ledger] = WeakValueDictionary()
        self._lock = threading.Lock()

    def open(self, path: Path, limits: Budget) -> Ledger:
        """`limits` are used only if the file holds none."""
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
    """One environment's view of a ledger, through its own link to the file."""

    def __init__(self, ledger: Ledger, path: Path, name: str) -> None:
        self.path = path
        self.ledger = ledger
        self._name = name
        self._charged_turns: list[tuple[int, float]] = []
        """The costs of turns that the gateway has charged, and whose steps are still to come."""
        if not path.stat().st_size:
            self._store()

    @property
    def limits(self) -> Budget:
        return self.ledger.balance.limits

    @property
    def spent(self) -> Spent:
        return self.ledger.balance.spent

    def balance(self) -> Balance:
        with self.ledger.lock:
            spent = replace(self.spent, requests=dict(self.spent.requests))
            return Balance(limits=self.limits, spent=spent)

    def seconds_left(self) -> float | None:
        minutes = self.limits.minutes
        return None if minutes is None else minutes * 60 - self.spent.seconds

    def exhausted(self, kinds: Collection[str] = _KINDS) -> str | None:
        """The first of these kinds of limit that has been reached."""
        limits, spent = self.limits, self.spent
        for kind in kinds:
            if (limit := getattr(limits, kind)) is not None:
                used = spent.seconds / 60 if kind == "minutes" else getattr(spent, kind)
                if used >= limit:
                    return kind
        return None

    def check(self, kinds: Collection[str] = _KINDS) -> None:
        if kind := self.exhausted(kinds):
            limit = getattr(self.limits, kind)
            unit = kind.removesuffix("s") if limit == 1 else kind
            amount = f"${limit:g}" if kind == "usd" else f"{limit:,.10g} {unit}"
            raise self._over_budget(amount, f"--{kind} N")

    def charge_step(self, step: Step) -> None:
        if step.model:
            try:
                self._charged_turns.remove(_cost(step.model))
            except ValueError:
                self._spend_on(step.model)
        # The user's changes to limits are free, or raising a budget would use it up.
        if not (
            step.kind in _FREE_STEPS or step.actor == Actor.BACKGROUND or "bounds" in step.details
        ):
            self._spend(steps=1, seconds=step.seconds)

    def charge_seconds(self, seconds: float) -> None:
        self._spend(seconds=seconds)

    def charge_metered_turn(self, turn: ModelTurn) -> None:
        """Charge it now, even if its step is never recorded. `charge_step` then skips it."""
        self._spend_on(turn)
        self._charged_turns.append(_cost(turn))

    def charge_request(self, rules: Collection[str]) -> None:
        """Count a request under each of these keys of `limits.requests`, unless one is used up."""
        with self.ledger.lock:
            for rule in rules:
                if self.spent.requests.get(rule, 0) >= (limit := self.limits.requests[rule]):
                    amount = f"{counted(limit, 'request')} to {rule}"
                    raise self._over_budget(amount, f"--requests '{rule}=N'")
            for rule in rules:
                self.spent.requests[rule] = self.spent.requests.get(rule, 0) + 1
            self._store()

    def set_limits(self, changes: Budget) -> None:
        """Limits that `changes` leaves out stay as they are."""
        for rule in changes.requests:
            parse_rule(rule)
        given = {kind: limit for kind, limit in asdict(changes).items() if limit is not None}
        with self.ledger.lock:
            given["requests"] = self.limits.requests | changes.requests
            self.ledger.balance = Balance(limits=replace(self.limits, **given), spent=self.spent)
            self._store()
        self.ledger.notify()

    def replace_limits(self, limits: Budget) -> None:
        with self.ledger.lock:
            self.ledger.balance = Balance(limits=limits, spent=self.spent)
            self._store()
        self.ledger.notify()

    def _spend(
        self, *, steps: int = 0, seconds: float = 0, tokens: int = 0, usd: float = 0
    ) -> None:
        with self.ledger.lock:
            was = self.exhausted()
            spent = self.spent
            spent.steps += steps
            spent.seconds += seconds
            spent.tokens += max(tokens, 0)
            spent.usd += max(usd, 0)
            self._store()
        if self.exhausted() != was:
            self.ledger.notify()

    def _spend_on(self, turn: ModelTurn) -> None:
        tokens, usd = _cost(turn)
        self._spend(tokens=tokens, usd=usd)

    def _over_budget(self, amount: str, option: str) -> OverBudget:
        return OverBudget(
            f"the budget of {amount} is spent",
            hint="The work so far is kept. "
            f"Only the user can raise it: `hutch budget {self._name} {option}`.",
        )

    def _store(self) -> None:
        # In place, to keep the hard links; in one write, so that a kill cannot tear it.
        descriptor = os.open(self.path, os.O_WRONLY)
        try:
            size = os.fstat(descriptor).st_size
            os.write(descriptor, msgspec.json.encode(self.ledger.balance).ljust(size))
        finally:
            os.close(descriptor)


def _cost(turn: ModelTurn) -> tuple[int, float]:
    return turn.input_tokens + turn.output_tokens, turn.usd or 0.0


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
