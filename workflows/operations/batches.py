"""Bulk actions that the cluster carries out: durable, paced, and stoppable."""

import json
import math
import time
import uuid
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from django.contrib.auth import get_user_model
from django.contrib.auth.models import AnonymousUser
from django.db import router
from django.db.models import F, Q
from django.utils import timezone

from workflows.definition import registry
from workflows.durations import Duration, is_duration, seconds
from workflows.engine import chores
from workflows.engine.history import name_of
from workflows.errors import storable
from workflows.models import Batch, BatchPart, Job
from workflows.operations.applying import Instruction, apply_part
from workflows.operations.parts import SIZE, Item, Part
from workflows.operations.tally import Tally
from workflows.store.jobs import JobRow
from workflows.store.transaction import Transaction

# How many workers may share a batch that is not spread.
PARALLEL = 8
KEPT_FOR = timedelta(days=30)
# A spread batch works at most this often, and one whose records are locked waits this long.
_BEAT = 0.25
_PARTS_AN_INSERT = 100


@dataclass(frozen=True)
class Progress:
    """A batch, summed over its databases."""

    shares: Sequence[Batch]

    @property
    def batch(self) -> Batch:
        return self.shares[0]

    @property
    def total(self) -> int:
        return sum(share.total for share in self.shares)

    @property
    def tally(self) -> Tally:
        tally = Tally()
        for share in self.shares:
            tally.add(_tally_of(share))
        return tally

    @property
    def handled(self) -> int:
        return sum(share.done + share.skipped for share in self.shares)

    @property
    def left(self) -> int:
        return self.total - self.handled

    @property
    def running(self) -> bool:
        return any(not (share.finished_at or share.stopped_at) for share in self.shares)

    @property
    def stopped(self) -> Batch | None:
        return next((share for share in self.shares if share.stopped_at), None)

    @property
    def ended_at(self) -> datetime | None:
        ends = (share.finished_at or share.stopped_at for share in self.shares)
        return None if self.running else max(filter(None, ends))

    @property
    def workflows(self) -> set[str]:
        return {label for share in self.shares for label in share.workflows}


def start(
    instruction: Instruction, parts: Iterable[Part], *, spread: Duration = 0, description: str = ""
) -> uuid.UUID | None:
    """Stores the parts for the cluster. Returns the batch's id, or None if there are none."""
    if not is_duration(spread):
        raise ValueError(f"spread= takes seconds or a timedelta, not {spread!r}.")
    by = instruction.by
    details = {
        "id": uuid.uuid4(),
        "action": instruction.action,
        "options": dict(instruction.options),
        "actor": str(by.pk) if by else "",
        "actor_name": name_of(by),
        "reason": storable(instruction.reason),
        "description": storable(description),
        "spread": seconds(spread),
    }
    shares: dict[str, _Share] = {}
    with ExitStack() as stack:
        for part in parts:
            if part.db not in shares:
                shares[part.db] = _Share(stack.enter_context(Transaction(part.db)), details)
            shares[part.db].add(part)
        for share in shares.values():
            share.schedule()
    return details["id"] if shares else None  # type: ignore[return-value]


class _Share:
    """A batch that is being written to one database."""

    def __init__(self, tx: Transaction, details: dict[str, Any]) -> None:
        self.tx = tx
        batches, long_ago = Batch.objects.using(tx.db), timezone.now() - KEPT_FOR
        batches.filter(Q(finished_at__lt=long_ago) | Q(stopped_at__lt=long_ago)).delete()
        self.batch = batches.create(**details)
        self.unwritten: list[BatchPart] = []

    def add(self, part: Part) -> None:
        self.batch.total += len(part.items)
        self.batch.workflows = sorted({*self.batch.workflows, part.workflow})
        items = json.dumps(part.items)
        self.unwritten.append(BatchPart(batch_id=self.batch.pk, model=part.label, items=items))
        if len(self.unwritten) == _PARTS_AN_INSERT:
            self._write()

    def schedule(self) -> None:
        self._write()
        batch = self.batch
        batch.save(using=self.tx.db)
        for _ in range(1 if batch.spread else min(PARALLEL, math.ceil(batch.total / SIZE))):
            chores.schedule(self.tx, _TASK, time.time(), 0, _notes(batch.pk))

    def _write(self) -> None:
        BatchPart.objects.using(self.tx.db).bulk_create(self.unwritten)
        self.unwritten = []


def progress(batch_id: uuid.UUID) -> Progress | None:
    found = _find(Q(pk=batch_id))
    return found[0] if found else None


def recent(limit: int = 100) -> list[Progress]:
    """The newest batches, newest first."""
    return _find(Q(), limit)


def running() -> list[Progress]:
    ids = [one.batch.pk for one in _find(Q(finished_at=None, stopped_at=None))]
    return _find(Q(pk__in=ids))


def _find(condition: Q, limit: int | None = None) -> list[Progress]:
    shares = defaultdict(list)
    for db in registry.databases():
        for batch in Batch.objects.using(db).filter(condition).order_by("-created_at")[:limit]:
            shares[batch.pk].append(batch)
    found = map(Progress, shares.values())
    return sorted(found, key=lambda one: one.batch.created_at, reverse=True)[:limit]


def stop(batch_id: uuid.UUID, *, by: Any = None) -> bool:
    """What has been done stays done, and parts in hand are finished. False if it had ended."""
    stopped = 0
    for db in registry.databases():
        with Transaction(db):
            live = Batch.objects.using(db).filter(pk=batch_id, finished_at=None, stopped_at=None)
            stopped += live.update(stopped_at=timezone.now(), stopped_by=name_of(by))
            _delete_unlocked(BatchPart.objects.using(db).filter(batch=batch_id))
            jobs = Job.objects.using(db).filter(lane=_TASK.lane, worker=None)
            _delete_unlocked(jobs.filter(data=_notes(batch_id)))
    return bool(stopped)


def _delete_unlocked(rows: Any) -> None:
    rows.filter(pk__in=rows.select_for_update(skip_locked=True).values("pk")).delete()


def _notes(batch_id: uuid.UUID) -> str:
    return json.dumps({"batch": str(batch_id)})


def _piece(tx: Transaction, job: JobRow) -> float | None:
    batches = Batch.objects.using(tx.db).filter(pk=job.notes["batch"])
    parts = BatchPart.objects.using(tx.db).filter(batch=job.notes["batch"])
    batch = batches.filter(stopped_at=None).first()
    if batch is None:
        _delete_unlocked(parts)
        return None
    # A part that is locked has a job of its own, which goes on until nothing is left.
    stored = parts.select_for_update(skip_locked=True).order_by("id").first()
    if stored is None:
        return None
    interval = batch.spread / batch.total
    quota = math.ceil(_BEAT / interval) if interval else SIZE
    items = [Item(*item) for item in json.loads(stored.items)]
    tally = Tally()
    busy = apply_part(_instruction(batch), Part(tx.db, stored.model, items[:quota]), tally)
    if items[quota:]:
        parts.filter(pk=stored.pk).update(items=json.dumps(items[quota:]))
    else:
        parts.filter(pk=stored.pk).delete()
    if busy:
        parts.create(batch_id=batch.pk, model=stored.model, items=json.dumps(busy))
    if _count(batches, tally):
        return None
    handled = tally.done + tally.skipped
    # After an outage the pace is kept: making up for lost time would be a burst.
    due = max(job.due, time.time() - _BEAT) + handled * interval
    return due if handled else time.time() + _BEAT


def _instruction(batch: Batch) -> Instruction:
    """With the user as they are now, so that a permission that was withdrawn counts."""
    users, by = get_user_model(), None
    if batch.actor:
        found = users._base_manager.using(router.db_for_write(users)).filter(pk=batch.actor)
        by = found.first() or AnonymousUser()
    return Instruction(batch.action, by, batch.reason, batch.options)


def _count(batches: Any, tally: Tally) -> bool:
    """Adds to the batch's progress. True if that completes it."""
    batch = batches.select_for_update(no_key=True).get()
    tally, added = _tally_of(batch), tally
    tally.add(added)
    complete = tally.done + tally.skipped >= batch.total
    batches.update(
        done=F("done") + added.done,
        skipped=F("skipped") + added.skipped,
        reasons=tally.reasons,
        examples=tally.examples,
        finished_at=timezone.now() if complete else None,
    )
    return bool(complete)


def _tally_of(batch: Batch) -> Tally:
    return Tally(batch.done, batch.skipped, Counter(batch.reasons), dict(batch.examples))


_TASK = chores.register("batch", _piece)
