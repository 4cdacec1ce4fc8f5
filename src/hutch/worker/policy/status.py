"""Whether an environment is stuck on a limit that the user could lift."""

from collections.abc import Callable
from typing import Literal

from hutch.core.records import ModelTurn, Step, StepKind
from hutch.worker.policy.budget import Account
from hutch.worker.policy.model_credentials import ModelCredential, ModelCredentials

Blocked = Literal["blocked", "over budget"]


class BlockStatus:
    def __init__(
        self, budget: Account, credentials: ModelCredentials, on_change: Callable[[], None]
    ) -> None:
        self._budget = budget
        self._credentials = credentials
        self._on_change = on_change
        self._status: Blocked | None = None
        self.is_between_turns: Callable[[], bool] = lambda: False
        """Whether all that runs is an agent's program that waits for its next prompt."""

    def current(self) -> Blocked | None:
        return "over budget" if self._budget.exhausted() else self._status

    def set(self, status: Blocked | None) -> None:
        if status != self._status:
            self._status = status
            self._on_change()

    def after_refusal(self) -> None:
        if not self.is_between_turns():
            self.set("blocked")

    def before_turn(self) -> None:
        """Each prompt in an editor is judged as a run of its own."""
        for credential in self._credentials.active:
            credential.has_called_tools, credential.was_blocked = False, False
        if self._status == "blocked":
            self.set(None)

    def after_turn(self) -> None:
        if self._is_blocked_since_model_turn():
            self.set(None)

    def after_step(self, step: Step) -> None:
        if step.kind == StepKind.COMMAND and self._ran_unblocked(step):
            self.set(None)

    def after_model_turn(self, credential: ModelCredential, turn: ModelTurn) -> None:
        """An agent inside is not blocked by a refusal if it goes on to make another tool call.

        Nor is it blocked by a refusal before its first tool call: that request was made by the
        agent's program, and not by the model.
        """
        if self._status == "blocked" and (turn.tool_calls or not credential.has_called_tools):
            self.set(None)
        credential.has_called_tools |= bool(turn.tool_calls)
        credential.was_blocked = self._status == "blocked"

    def after_budget_change(self) -> None:
        if self._status == "over budget":
            self._status = None
        self._on_change()

    def _ran_unblocked(self, step: Step) -> bool:
        if step.exit_code == 0 and self._is_blocked_since_model_turn():
            return True
        return not self._was_blocked() and all(attempt.allowed for attempt in step.network)

    def _is_blocked_since_model_turn(self) -> bool:
        """Requests that an agent's program makes after the model's last turn do not count."""
        return self._status == "blocked" and self._was_blocked() is False

    def _was_blocked(self) -> bool | None:
        return next((each.was_blocked for each in self._credentials.active), None)
