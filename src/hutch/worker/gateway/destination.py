"""The host at the far end of a passage: judging it, recording it and reaching it."""

import socket
from collections.abc import Sequence
from typing import TYPE_CHECKING

from hutch.core.network.addresses import endpoint, is_loopback
from hutch.core.network.policy import DENIED, Place
from hutch.core.network.rules import HttpRequest
from hutch.core.records import NetworkAttempt
from hutch.errors import OverBudget, Refused
from hutch.worker.gateway import upstream
from hutch.worker.gateway.connection import Passage
from hutch.worker.policy.model_credentials import Loan

if TYPE_CHECKING:
    import ssl


class Destination:
    """A method that refuses has recorded why, and raises `Refused`."""

    def __init__(self, passage: Passage, host: str, port: int) -> None:
        self.passage = passage
        self.guard = passage.guard
        self.host = host
        self.port = port
        self.loan = next(iter(self._loans()), None)
        self.real_host = self.loan.host if self.loan else host
        self._places: Sequence[Place | None] = [None]
        """The addresses that may be used. None is one that only the proxy knows."""

    def __str__(self) -> str:
        return endpoint(self.host, self.port)

    def admit(self) -> None:
        """Judge the name, and only then look it up and judge its addresses."""
        if not self.guard.policy.stated_address(self.host) and (reason := self._refusal(None)):
            raise self.refuse(reason)
        try:
            found = self.guard.outside.places(self.real_host, self.port)
        except socket.gaierror as error:
            if not self.proxy("https") or is_loopback(self.host):
                raise self.failed(error) from None
            return  # Behind a proxy, public names are often unknown.
        self._places = [place for place in found if not self._refusal(place)]
        if not self._places:
            raise self.refuse(self._refusal(found[0]) or "", place=found[0])

    @property
    def has_request_rules(self) -> bool:
        policy = self.guard.policy
        return any(policy.judges_requests(self.host, self.port, p) for p in self._places)

    @property
    def is_counted(self) -> bool:
        return any(rule.covers(self.host, self.port) for rule in self.guard.policy.counted)

    def loan_for(self, request: HttpRequest) -> Loan | None:
        return next((each for each in self._loans() if each.holds(request.path)), None)

    def judge(self, request: HttpRequest) -> None:
        policy = self.guard.policy
        decide = policy.denial if self.loan_for(request) else policy.refusal
        for place in self._places:
            if reason := decide(self.host, self.port, place, request):
                raise self.refuse(reason, request, place)

    def judge_claim(
        self, claimed: str | None, request: HttpRequest | None = None, *, strictly: bool = False
    ) -> None:
        """`claimed` is the name in a Host header or in SNI."""
        policy = self.guard.policy
        if (strictly or policy.minds_names) and (
            reason := policy.false_claim(self.host, self.port, claimed)
        ):
            raise self.refuse(reason, request, final=True)

    def count(self, request: HttpRequest | None = None) -> None:
        """Draw on the budget, and record that it went through."""
        rules = [
            rule.text
            for rule in self.guard.policy.counted
            if rule.covers(self.host, self.port) and (not request or rule.may_fit(request))
        ]
        try:
            if rules:
                self.guard.budget.take_request(rules)
        except OverBudget as error:
            self.over_budget(error, request)
            raise
        self._record(True, request)

    def over_budget(self, error: Refused, request: HttpRequest | None) -> None:
        self._record(False, request, error.message)
        self.guard.recorder.note(f"Refused {self}: {error.message}. {error.hint or ''}".strip())
        self.guard.hinder("over budget" if isinstance(error, OverBudget) else "blocked")

    def refuse(
        self,
        reason: str,
        request: HttpRequest | None = None,
        place: Place | None = None,
        *,
        final: bool = False,
    ) -> Refused:
        """`final` is for what no `hutch allow` would change."""
        guard = self.guard
        what = f"{request.method[:20]} {self}{request.path[:100]}" if request else str(self)
        hint = None
        if not final and DENIED not in reason:
            rules = " ".join(guard.policy.remedy(self.host, self.port, place))
            hint = f"The user can allow it with `hutch allow {guard.name} {rules}`."
            guard.hinder("blocked")
        self._record(False, request, reason)
        guard.recorder.note(f"Refused {what}: {reason}. {hint or ''}".strip())
        return Refused(f"Hutch refused {what}: {reason}", hint=hint)

    def failed(self, error: OSError) -> ConnectionError:
        """It was allowed. Inside, that would look like a refusal, so the step explains."""
        reason = getattr(error, "verify_message", None) or error.strerror or str(error)
        self._record(True, None, reason)
        self.guard.recorder.note(f"Could not reach {self}: {reason}.")
        return ConnectionError(f"Hutch could not reach {self}: {reason}")

    def proxy(self, scheme: str) -> upstream.Proxy | None:
        return self.guard.outside.proxy_for(self.real_host, scheme)

    def connect(self, *, forwarding: upstream.Proxy | None = None) -> socket.socket:
        """To the host; or with `forwarding` to that proxy, which is then sent whole URLs."""
        try:
            if proxy := forwarding or self.proxy("https"):
                stream = self.passage.hold(upstream.connect_to_proxy(proxy))
                if not forwarding:
                    upstream.open_tunnel(stream, proxy, self.real_host, self.port)
                return stream
            addresses = [place.address for place in self._places if place]
            return self.passage.hold(upstream.connect(addresses, self.port))
        except OSError as error:
            raise self.failed(error) from None

    def secure(self, stream: socket.socket) -> "ssl.SSLSocket":
        """Start TLS, verifying the server's certificate."""
        context = self.guard.gateway.trust.verifier(self.guard.settings.bundle)
        try:
            secured = self.passage.hold(
                context.wrap_socket(
                    stream, server_hostname=self.real_host, do_handshake_on_connect=False
                )
            )
            secured.settimeout(upstream.CONNECT_SECONDS)
            secured.do_handshake()
        except OSError as error:
            raise self.failed(error) from None
        secured.settimeout(None)
        return secured

    def _loans(self) -> list[Loan]:
        here = self.host, self.port
        return [each for each in self.guard.loans if (each.host_inside, each.port) == here]

    def _refusal(self, place: Place | None) -> str | None:
        policy = self.guard.policy
        return (policy.denial if self.loan else policy.refusal)(self.host, self.port, place)

    def _record(self, allowed: bool, request: HttpRequest | None, why: str | None = None) -> None:
        method, path = request or (None, None)
        self.guard.recorder.attempt(
            NetworkAttempt(self.host, self.port, allowed, method, path, why)
        )
