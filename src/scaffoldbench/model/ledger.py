"""One trial's account. Every model call goes through it, so every token is booked and every limit holds."""

import json
import time
from collections import Counter, defaultdict
from threading import Event
from typing import NoReturn

from scaffoldbench.config import Spec
from scaffoldbench.errors import (
    FatalInfraError,
    InfraError,
    InputError,
    Interrupted,
    LastingInfraError,
    TrialEnded,
)
from scaffoldbench.model.budget import Budget
from scaffoldbench.model.cost_bound import CostBounder
from scaffoldbench.model.failure import CallFailed, FailureKind
from scaffoldbench.model.protocol import Model
from scaffoldbench.model.rate_limiter import ConcurrencyLimit, RateLimiter
from scaffoldbench.record.events import Role
from scaffoldbench.record.manifest import Limits
from scaffoldbench.record.messages import Reply, Request
from scaffoldbench.record.trace import TraceWriter
from scaffoldbench.record.usage import Bill, Usage, total_cost


class Ledger:
    def __init__(self, limits: Limits, budget: Budget, limiter: RateLimiter, cancel: Event) -> None:
        self.limits = limits
        self.usage = Usage()
        """Of the attempts that replied. One that failed is no doing of the agent's, so no limit counts it."""
        self.cost_usd: float | None = 0.0
        """What `usage` cost. `None` once a price is unknown."""
        self.waited = 0.0
        """Seconds spent waiting for a rate limit, an outage or the run's budget."""
        self._known_cost = 0.0
        self._budget = budget
        self._limiter = limiter
        self._cancel = cancel
        self._started = time.monotonic()
        self._quoters: defaultdict[tuple[str, Role, str], CostBounder] = defaultdict(CostBounder)

    @property
    def seconds(self) -> float:
        """The trial's own time: all but what it waited."""
        return time.monotonic() - self._started - self.waited

    @property
    def seconds_left(self) -> float:
        return max(0.0, self.limits.max_seconds - self.seconds)

    def charge(self, bill: Bill) -> None:
        """Count a reply towards the limits, whichever trial paid. A failed attempt is only in the trace."""
        self.usage += bill.usage
        self.cost_usd = total_cost((self.cost_usd, bill.cost_usd))
        self._known_cost += bill.cost_usd or 0.0

    def check(self) -> None:
        """Raise if the trial may not make another call."""
        limits = self.limits
        if self._cancel.is_set():
            raise Interrupted("The run was cancelled.")
        if self.usage.total >= limits.max_tokens:
            raise TrialEnded("max_tokens", f"The trial reached its limit of {limits.max_tokens:,} tokens.")
        if self._known_cost >= limits.max_cost_usd:
            raise TrialEnded("max_cost", f"The trial reached its limit of ${limits.max_cost_usd:g}.")
        if not self.seconds_left:
            raise TrialEnded("max_time", f"The trial reached its limit of {limits.max_seconds:g} seconds.")

    def ask(self, model: Model, request: Request, trace: TraceWriter, role: Role = "agent") -> Reply:
        """A reply, after as many attempts as it takes. Each is in the trace before this returns or raises."""
        self.check()
        concurrency = self._limiter.concurrency(Spec.parse(model.name).name)
        quoter = self._quoters[trace.span, role, model.name]
        quote = quoter.quote(model.name, request)
        failures: Counter[FailureKind] = Counter()
        asked_at, own_seconds = time.monotonic(), 0.0
        try:
            while True:
                with concurrency.slot(self._cancel):
                    reserved = self._budget.reserve(quote.most, quote.least, self._cancel)
                    sent = quote.within(reserved, request)
                    sent_at = time.monotonic()
                    outcome = self._attempt(model, sent, reserved)
                    seconds = time.monotonic() - sent_at
                    if isinstance(outcome, Reply):
                        concurrency.succeeded()
                        break
                    trace.call(role, model.name, sent, outcome.bill, seconds=seconds, error=str(outcome))
                    failures[outcome.kind] += 1
                    delay = self._limiter.retry_policy.delay(failures.total(), outcome.retry_after)
                    if outcome.kind == "rate_limit":
                        concurrency.throttled(sent_at, delay)
                if self._is_final(outcome, failures, time.monotonic() - asked_at, concurrency):
                    _give_up(model, outcome, failures.total(), concurrency)
                self._cancel.wait(delay)
            own_seconds = seconds
        finally:
            self.waited += time.monotonic() - asked_at - own_seconds
        trace.call(role, model.name, sent, outcome, seconds=seconds)
        quoter.observe(request, outcome)
        if sent is not request and outcome.stop == "max_tokens":
            # The cut was the run's doing, so it must not count against the trial.
            raise Interrupted("The run's budget ran out within a reply. Raise --max-cost, then resume.")
        if outcome.stop == "overflow":
            raise TrialEnded("context_overflow", "The reply ran into the end of the context window.")
        return outcome

    def _attempt(self, model: Model, request: Request, reserved: float) -> Reply | CallFailed:
        bill = Bill(cost_usd=0.0)
        try:
            outcome = _complete(model, request, self._cancel)
            bill = outcome.bill
            if isinstance(outcome, Reply):
                self.charge(bill)
            return outcome
        finally:
            self._budget.settle(reserved, bill.cost_usd)

    def _is_final(
        self,
        failure: CallFailed,
        failures: Counter[FailureKind],
        waited: float,
        concurrency: ConcurrencyLimit,
    ) -> bool:
        retry_policy = self._limiter.retry_policy
        match failure.kind:
            case "rate_limit":
                return waited >= retry_policy.rate_limit_seconds
            case "unreachable" if not concurrency.has_answered:
                return failures["unreachable"] >= retry_policy.unreachable_attempts
            case "unreachable" | "outage":
                concurrency.has_answered = True
                return failures["unreachable"] + failures["outage"] >= retry_policy.outage_attempts
            case _:
                return True


def _complete(model: Model, request: Request, cancel: Event) -> Reply | CallFailed:
    try:
        reply = model.complete(request, cancel)
    except CallFailed as failure:
        return failure
    except (InputError, InfraError, Interrupted, TrialEnded):
        raise
    except (ConnectionError, TimeoutError) as error:
        return CallFailed("outage", f"{type(error).__name__}: {error}")
    except Exception as error:  # a user's own model can raise anything
        return CallFailed("rejected", f"{type(error).__name__}: {error}")
    if not isinstance(reply, Reply):
        return CallFailed("fatal", f"`complete` returned a {type(reply).__name__}. Return a `Reply`.")
    return _storable(reply)


def _storable(reply: Reply) -> Reply:
    """JSON can spell half a surrogate pair, which no file and no later request can hold."""
    try:
        reply.model_dump_json()
    except ValueError:
        text = json.dumps(reply.model_dump(), ensure_ascii=False, default=repr)
        mended = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        return Reply.model_validate(json.loads(mended))
    return reply


def _give_up(model: Model, failure: CallFailed, attempts: int, concurrency: ConcurrencyLimit) -> NoReturn:
    message = f"{model.name}: {failure}"
    match failure.kind:
        case "cancelled":
            raise Interrupted("The run was cancelled.")
        case "overflow":
            raise TrialEnded("context_overflow", str(failure))
        case "fatal":
            raise FatalInfraError(message)
        case "unreachable" if not concurrency.has_answered:
            raise FatalInfraError(f"{message} Check the address and the server, then resume the run.")
        case "rejected":
            raise LastingInfraError(message)
        case _:
            raise InfraError(f"{message} (gave up after {attempts} attempts)")
