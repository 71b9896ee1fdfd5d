"""Customers, webhooks and operators: all who call the engine from outside a cluster."""

import itertools
import queue
import threading
import time
import traceback
from collections import Counter
from dataclasses import dataclass

from django.db import InterfaceError, OperationalError, connection, transaction
from django.utils import timezone
from django_fsm import TransitionNotAllowed
from django_q.tasks import async_task

from tests.chaos.app.models import WORKFLOWS, Donation, Order
from workflows.models import Failure, Job

THREADS = 3
SWEEP_EVERY = 0.2
# An operator gives up on a record that has failed this often.
MOST_RETRIES = 3
DEADLOCK = "40P01"


@dataclass(frozen=True)
class Deed:
    """A call that returned, so its caller was told that it had been committed."""

    record: int
    name: str
    event: str = ""
    answer: str = ""


class People:
    def __init__(self, plans):
        self.deeds = []
        self.errors = []
        # The failures that an operator looked at and left open.
        self.left = set()
        # How many jobs were due at the last look.
        self.backlog = 0
        self._plans = plans
        self._agenda = queue.PriorityQueue()
        self._order = itertools.count()
        self._noticed = set()
        self._retries = Counter()
        self._leaving = threading.Event()
        self._sweeping = threading.Lock()

    def __enter__(self):
        for work in [self._watch, *[self._work] * THREADS]:
            threading.Thread(target=work, daemon=True).start()
        return self

    def __exit__(self, *error):
        self._leaving.set()

    def arrive(self, numbers, within, together):
        """Creates these records over that many seconds, singly and in bulk."""
        groups = [numbers[start : start + together] for start in range(0, len(numbers), together)]
        for position, group in enumerate(groups):
            self.later(within * position / len(groups), self._create, group)
        self.later(within / 2, async_task, "os.getpid")

    def interrupt(self, number):
        """Moves a record whose charge is in flight."""
        by_timer = self._plans[number]["workflow"] == "Donation"
        self.later(-60, self._expire if by_timer else self._abandon, number)

    def later(self, delay, action, *arguments):
        self._agenda.put((time.monotonic() + delay, next(self._order), action, arguments))

    def are_done(self):
        self._sweep()
        return not self._agenda.unfinished_tasks

    def _work(self):
        while not self._leaving.is_set():
            item = when, _, action, arguments = self._agenda.get()
            if when > time.monotonic():
                self._agenda.put(item)
                time.sleep(0.01)
            else:
                self._persist(action, *arguments)
            self._agenda.task_done()

    def _watch(self):
        while not self._leaving.wait(SWEEP_EVERY):
            self._persist(self._sweep)

    def _persist(self, action, *arguments):
        """Repeats a call that an outage broke off, which may have been committed all the same."""
        while not self._leaving.is_set():
            try:
                return action(*arguments)
            except TransitionNotAllowed:
                return None
            except (OperationalError, InterfaceError) as error:
                if getattr(error.__cause__, "sqlstate", None) == DEADLOCK:
                    self.errors.append(f"{action.__name__}{arguments}: {error}")
                connection.close()
                time.sleep(0.1)
            except Exception as error:
                self.errors.append(
                    f"{action.__name__}{arguments}: {error!r}\n{traceback.format_exc()}"
                )
                connection.close()
                return None

    def _sweep(self):
        with self._sweeping:
            self.backlog = Job.objects.filter(worker=None, due__lt=time.time()).count()
            waiting = Order.objects.filter(state__in=["approval", "confirmation"])
            for number, state in self._new(waiting.values_list("pk", "state")):
                plan = self._plans[number]
                if state == "approval":
                    self.later(plan["approval"], self._approve, number)
                elif plan["webhook"] != "early":
                    self._webhook(0 if plan["webhook"] == "prompt" else 2.9, number, "confirm")
            failures = Failure.objects.values_list("pk", "record", "kind")
            for failure, record, kind in self._new(failures):
                self.later(0, self._resolve, failure, int(record), kind)

    def _new(self, rows):
        new = set(rows) - self._noticed
        self._noticed |= new
        return sorted(new)

    def _load(self, number):
        return WORKFLOWS[self._plans[number]["workflow"]].objects.get(pk=number)

    def _create(self, numbers):
        with transaction.atomic():
            for name, model in WORKFLOWS.items():
                wanted = {number for number in numbers if self._plans[number]["workflow"] == name}
                wanted -= set(model.objects.filter(pk__in=wanted).values_list("pk", flat=True))
                records = [model(pk=number, plan=self._plans[number]) for number in sorted(wanted)]
                if len(records) == 1:
                    records[0].save(force_insert=True)
                elif records:
                    model.objects.bulk_create(records)
        for number in numbers:
            plan = self._plans[number]
            if plan["workflow"] == "Order":
                if plan["webhook"] == "early":
                    self._webhook(0, number, "confirm")
                for position, delay in enumerate(plan["notes"]):
                    self._webhook(delay, number, "annotate", position)
            if plan["abandon_after"] is not None and plan["workflow"] != "Donation":
                self.later(plan["abandon_after"], self._abandon, number)

    def _webhook(self, delay, number, name, position=0):
        # The second copy comes at the same moment as the first, or well after it.
        for extra in [0, number % 3 * 0.4] if self._plans[number]["twice"] else [0]:
            self.later(delay + extra, self._send, number, name, f"{name} {number}.{position}")

    def _send(self, number, name, event):
        answer = self._load(number).workflow.send(name, key=event, event=event)
        self.deeds.append(Deed(number, name, event, answer))

    def _call(self, number, name):
        getattr(self._load(number), name)()
        self.deeds.append(Deed(number, name))

    def _approve(self, number):
        self._call(number, "approve")

    def _abandon(self, number):
        self._call(number, "abandon")

    def _expire(self, number):
        if number % 2:
            Donation.objects.filter(pk=number).update(deadline=timezone.now())
        else:
            donation = self._load(number)
            donation.deadline = timezone.now()
            donation.save()

    def _resolve(self, failure, number, kind):
        plan = self._plans[number]
        choice = plan["on_failure"]
        if kind == Failure.Kind.COMPENSATION:
            choice = "retry" if self._retries[number] < 3 * MOST_RETRIES else "leave"
        elif kind != Failure.Kind.REVIEW:
            choice = "leave"
        elif self._retries[number] >= MOST_RETRIES:
            choice = "abandon"
        elif choice == "resubmit" and self._load(number).state != "review":
            choice = "retry"
        if choice == "leave":
            self.left.add(failure)
        else:
            self._call(number, choice)
            self._retries[number] += 1
