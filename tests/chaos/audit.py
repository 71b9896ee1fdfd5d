"""The promises, each as a function that yields its violations. None of them asks the engine."""

from collections import Counter
from itertools import pairwise

from tests.chaos import loads
from tests.chaos.evidence import grouped
from tests.chaos.plans import BOOKINGS_AT_ONCE, NOTICES, PARCELS
from tests.chaos.service import CALLS, receipt_for

SUCCESSES = {"shipped", "booked", "thanked"}
ENDS = {*SUCCESSES, "expired", "written_off", "abandoned", "paid_out"}
REVIEWS = {"failed", "review"}
# The handlers and transitions that write one row each time.
WRITERS = {"reserve", "release", "remind", "triage", "pack", "thank"}
WRITERS |= {"approve", "resubmit", "confirm", "annotate"}
SETBACKS = {"attempt_failed", "error_path"}

PROMISES = {}


def audit(evidence):
    return {promise: list(check(evidence)) for promise, check in PROMISES.items()}


def promise(text):
    return lambda check: PROMISES.setdefault(text, check)


def promise_to_each_record(text):
    def register(check):
        PROMISES[text] = lambda evidence: (
            f"{story}: {violation}"
            for story in evidence.stories
            if story.record
            for violation in check(story, evidence)
        )
        return check

    return register


def calls_of(story):
    return [request for request in story.requests if request.operation in CALLS]


@promise("no run is lost or stuck")
def _runs_finish(evidence):
    for story in evidence.stories:
        if story.record is None:
            yield f"{story}: it is not in the database"
            continue
        state, kinds = story.record.state, {failure.kind for failure in story.failures}
        if story.jobs:
            yield f"{story}: in {state!r} with work that nobody does: {story.jobs}"
        elif state not in ENDS and not (state in REVIEWS and "review" in kinds):
            yield f"{story}: left in {state!r}"
        for failure in story.failures:
            if failure.id not in evidence.left_open or failure.kind not in ("review", "unapplied"):
                yield f"{story}: in {state!r} with a {failure.kind} failure: {failure.message}"


@promise_to_each_record("a step's writes commit once, with its move")
def _writes_commit_once(story, evidence):
    for name, count in Counter((write.name, write.instance) for write in story.writes).items():
        if count > 1:
            yield f"{name} was committed {count} times"
    for key, count in Counter(write.key for write in story.writes if write.key).items():
        if count > 1:
            yield f"{count} writes were committed under {key}"
    written = Counter(write.name for write in story.writes)
    done = Counter(
        entry.transition
        for entry in story.history
        if entry.transition in WRITERS and entry.triggered_by not in {*SETBACKS, "ignored"}
    )
    if written != done or story.record.writes != len(story.writes):
        yield f"it counts {story.record.writes} writes, has {written}, and history has {done}"
    if story.record.state == "shipped" and written["pack"] != PARCELS:
        yield f"shipped with {written['pack']} parcels"


@promise_to_each_record("no journaled connector is called again")
def _results_are_replayed(story, evidence):
    # A route's condition that saw the receipt is a second witness that the engine had the result.
    seen = grouped((r for r in story.requests if r.operation == "applying"), lambda r: r.about)
    for call in calls_of(story):
        moments = [note.began for note in seen.get(receipt_for(call.key), [])]
        known = min([*moments, evidence.journaled.get(call.key, float("inf"))])
        if call.loaded > known:
            late = call.loaded - known
            yield f"{call.operation} was called {late:.3f} s after its result was known"
    if story.record.receipt:
        keys = [key for key in story.charges if receipt_for(key) == story.record.receipt]
        if not any(key in evidence.journaled for key in keys):
            yield "its receipt was never journaled"


@promise_to_each_record("a repeated call has its first key")
def _repeats_keep_their_key(story, evidence):
    for name, calls in grouped(calls_of(story), lambda call: (call.operation, call.round)).items():
        tries = list(grouped(sorted(calls, key=lambda call: call.loaded), lambda c: c.key).values())
        for earlier, later in pairwise(tries):
            if not _starts_anew(story, earlier, later[0]):
                yield f"{name} was called under {earlier[0].key}, and then under {later[0].key}"


def _starts_anew(story, earlier, call):
    """After a definite refusal, a transition of the workflow's own asks for a new execution."""
    return all(one.treatment in ("declined", "busy") for one in earlier) and any(
        earlier[0].loaded < entry.occurred_at.timestamp() < call.began
        for entry in story.history
        if entry.transition == "resubmit"
    )


@promise("no key serves two records, or two executions")
def _keys_are_not_shared(evidence):
    uses = set()
    for story in evidence.stories:
        uses.update((call.key, str(story), call.operation, call.round) for call in calls_of(story))
        uses.update(
            (row.key, str(story), row.name, row.instance) for row in story.writes if row.key
        )
    for key, users in grouped(uses, lambda use: use[0]).items():
        if len(users) > 1 or not key:
            yield f"{key!r} served {[user[1:] for user in users]}"


@promise_to_each_record("history is an unbroken chain that ends in the stored state")
def _history_is_a_chain(story, evidence):
    state, version = "", 0
    for entry in story.history:
        stays = entry.version == version and entry.to_state == state
        if entry.from_state != state or not (stays or entry.version == version + 1):
            yield (
                f"after {state!r} (version {version}) comes {entry.from_state!r} -> "
                f"{entry.to_state!r} (version {entry.version})"
            )
        if state in ENDS and not stays:
            yield f"it left the end {state!r}"
        state, version = entry.to_state, entry.version
    stored = story.record.state, story.record.state_version
    if (state, version) != stored:
        yield f"history ends in {(state, version)}, but {stored} is stored"


@promise_to_each_record("every charge is applied, compensated or in the inbox")
def _money_is_accounted_for(story, evidence):
    record = story.record
    for key in story.charges:
        applied = record.receipt == receipt_for(key) and record.state != "abandoned"
        shown = any(one.key == key or one.kind == "review" for one in story.failures)
        if applied and any(one.key == key for one in story.failures):
            yield f"the charge {key} was applied, yet is in the inbox"
        if key in evidence.refunds:
            if record.state != "abandoned":
                yield f"it was refunded, but is in {record.state!r}"
        elif not (applied or shown or is_left_in_doubt(story, key)):
            yield f"it is in {record.state!r}, and nothing accounts for the charge {key}"
    if record.state in SUCCESSES and record.receipt not in map(receipt_for, story.charges):
        yield f"it is in {record.state!r} with no charge"


def is_left_in_doubt(story, key):
    """Whether its last call had failed, in plain sight, before the workflow's own route ended it.

    The engine counts that route as the project's handling of the doubt, and opens no failure.
    """
    last = max((call.attempt for call in calls_of(story) if call.key == key), default=0)
    return story.record.state in ("expired", "written_off") and any(
        entry.triggered_by in SETBACKS
        and entry.transition == "charge"
        and entry.exception.endswith(".Unavailable")
        and entry.attempt == last
        for entry in story.history
    )


@promise_to_each_record("abandoning undoes each step, newest first")
def _steps_are_undone(story, evidence):
    written = {write.name for write in story.writes}
    if ("release" in written) != (story.record.state == "abandoned" and "reserve" in written):
        yield f"it is in {story.record.state!r} and has written {sorted(written)}"
    undone = [entry.transition for entry in story.history if entry.triggered_by == "automatic"]
    undone = [name for name in undone if name in ("refund", "release")]
    if undone not in ([], ["release"], ["refund", "release"]):
        yield f"its compensations were {undone}"
    for call in calls_of(story):
        if call.key in evidence.refunds and call.loaded > evidence.refunds[call.key].began:
            yield f"{call.key} was charged after its refund"


@promise_to_each_record("no crash or outage uses up an attempt")
def _attempts_are_the_handlers_own(story, evidence):
    # What the handlers themselves did that can cost an attempt.
    calls = Counter((call.operation, call.attempt) for call in calls_of(story))
    following = {}
    for entry in story.history:
        name, attempt = entry.transition, entry.attempt
        setback = entry.triggered_by in SETBACKS
        if entry.triggered_by == "manual" and name == "retry":
            following.clear()
        if attempt is None or not (setback or entry.triggered_by == "automatic"):
            continue
        # Each poll starts again at 1.
        expected = {following.pop((name, entry.from_state), 1), *([1] if name == "ask" else [])}
        if attempt not in expected:
            yield f"{name} came to attempt {attempt}, not {max(expected)}"
        if entry.triggered_by == "attempt_failed":
            following[name, entry.from_state] = attempt + 1
        if setback and not _is_earned(story, entry, calls):
            yield f"attempt {attempt} of {name} went to {entry.exception}: {entry.error}"


def _is_earned(story, entry, calls):
    match entry.exception.rpartition(".")[2]:
        case "Planned":
            return True
        case "ConditionError":
            return "raised Planned" in entry.error
        case "NoMatchingRoute":
            return story.plan["workflow"] == "Donation" and story.plan["unroutable"]
        case "TimeLimitExceeded":
            return story.plan["workflow"] == "Booking" and entry.transition in ("charge", "refund")
        case "Unavailable" | "Declined":
            calls[entry.transition, entry.attempt] -= 1
            return calls[entry.transition, entry.attempt] >= 0
    return False


@promise_to_each_record("an event is applied at most once, and none is lost")
def _events_count_once(story, evidence):
    applied = Counter(write.instance for write in story.writes)
    stored = grouped(story.events, lambda event: event.key)
    for key, sent in grouped(
        (deed for deed in story.deeds if deed.event), lambda d: d.event
    ).items():
        answers = [deed.answer for deed in sent if deed.answer != "duplicate"]
        statuses = [event.status for event in stored[key]]
        told = f"{key!r} was answered {answers}, is stored as {statuses}, ran {applied[key]} times"
        once = len(statuses) == 1 and applied[key] == statuses.count("applied")
        # With no answer but "duplicate", an outage took the first one.
        if not once or answers not in ([], ["kept"], statuses):
            yield told
        elif statuses == ["kept"] and story.record.state in ENDS:
            yield f"{key!r} is still kept in {story.record.state!r}"


@promise_to_each_record("an operator's call that returned has been committed")
def _calls_last(story, evidence):
    returned = Counter(deed.name for deed in story.deeds if not deed.event)
    stored = Counter(entry.transition for entry in story.history if entry.triggered_by == "manual")
    if lost := returned - stored:
        yield f"history lacks {dict(lost)}"


@promise("concurrency and rate limits hold")
def _limits_hold(evidence):
    for call, count in loads.at_once(evidence):
        if count > BOOKINGS_AT_ONCE:
            yield f"Booking {call.record}: its {call.operation} made {count} calls at once"
    for call, count in loads.in_a_period(evidence):
        if count > NOTICES.count:
            yield f"Booking {call.record}: its notice made {count} in {NOTICES.per} s"


@promise("callers meet no error but a refusal or an outage")
def _callers_are_served(evidence):
    return evidence.caller_errors


@promise("clusters heal, and stop when asked")
def _clusters_heal(evidence):
    return evidence.cluster_problems
