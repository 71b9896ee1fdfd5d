"""What a record's page says of its run."""

import json
import time
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from django.contrib.admin.utils import quote
from django.utils.http import urlencode
from django.utils.translation import gettext as _

from workflows import diagrams
from workflows.admin import deeds, pages
from workflows.admin.editing import SEEN, VERSION
from workflows.admin.scope import Scope, model_url, window
from workflows.definition.graph import Kind, Task
from workflows.errors import storable
from workflows.models import Event, Execution, Failure, Job, Pause, Status
from workflows.operations import repeats

# Of each kind of row, the page shows this many of the newest unless it is asked for all.
NEWEST = 50


@dataclass(frozen=True)
class Button:
    deed: deeds.Deed
    url: str


@dataclass(frozen=True)
class Work:
    """A job, and its task if the code still has it."""

    job: Job
    task: Task | None

    @property
    def name(self) -> str:
        return self.task.name if self.task else self.job.lane

    @property
    def leads_to(self) -> str:
        return getattr(self.task and self.task.timer, "to", None) or ""

    @property
    def overdue(self) -> bool:
        return self.job.due <= time.time()


class RecordPage:
    def __init__(self, admin: Any, request: Any, shown: Any) -> None:
        self._admin, self._request = admin, request
        self.record = deeds.most_derived(shown)
        self.run = self.record.workflow
        # The version of the fields that are shown, even if the record has moved since.
        self.version = str(shown.state_version)
        self.status = Status(self.run.status)
        self.reason = request.POST.get("_reason", "")
        self._limit = None if "everything" in request.GET else NEWEST
        self._failures = sorted(self.run.failures, key=lambda one: one.kind not in Failure.BLOCKING)
        self._jobs = [Work(job, self.run.graph.tasks.get(job.lane)) for job in self.run.jobs]

    @cached_property
    def _buttons(self) -> list[Button]:
        request, pk = self._request, quote(str(self.record.pk))
        filters = self._admin.get_preserved_filters(request)
        shown = {VERSION: self.version, SEEN: str(repeats.newest(self.run.history))}
        query = "&".join(filter(None, [urlencode(shown), filters]))
        return [
            Button(deed, f"{model_url(self._admin, 'workflow', pk, deed.slug)}?{query}")
            for deed in deeds.possible(self.record, request.user, self._failures)
            if deed.allowed
        ]

    @property
    def has_direct_buttons(self) -> bool:
        return any(not button.deed.asks for button in self._buttons)

    @property
    def buttons(self) -> list[Button]:
        """The record's own, after those of its first failure. The riskiest come last."""
        first = self._failures[0] if self._failures else None
        own = [one for one in self._buttons if one.deed.failure in (None, first)]
        return sorted(own, key=lambda one: one.deed.asks == "fresh")

    @property
    def can_retry(self) -> bool:
        return any(one.deed.slug.startswith("retry-") for one in self._buttons)

    @cached_property
    def troubles(self) -> list[dict[str, Any]]:
        """Each open failure, the one that holds the run up first."""
        inbox, tasks = pages.inbox_link(self._admin.admin_site).url, self.run.graph.tasks
        return [
            {
                "failure": failure,
                "task": tasks.get(failure.lane),
                "buttons": [one for one in self._buttons if one.deed.failure is failure],
                "group": f"{inbox}?{urlencode(_group_of(failure))}",
            }
            for failure in self._failures
        ]

    @cached_property
    def error(self) -> Any:
        """Why it is retrying."""
        return self.run.error if self.status == Status.RETRYING else None

    @property
    def work(self) -> list[Work]:
        return [one for one in self._jobs if one.job.kind in (Kind.STEP, Kind.UNDO)]

    @property
    def timers(self) -> list[Work]:
        return sorted((one for one in self._jobs if one.job.kind == Kind.TIMER), key=_due)

    @cached_property
    def banners(self) -> list[pages.Banner]:
        run, found = self.run, []
        if any(one.overdue for one in self._jobs):
            rows = type(self.record)._base_manager.using(run.db)
            found = pages.banners(Scope([window(self._admin, rows)]), pauses=False)
        gates = [one.task.gate for one in self.work if one.task]
        for pause in Pause.objects.using(run.db).filter(lane__in=gates):
            text = _("The step “%(step)s” is paused, so this record waits.") % vars(pause)
            why = ": ".join(filter(None, [pause.actor_name, pause.reason]))
            found.append(pages.Banner("warning", f"{text} {why}"))
        if self.status == Status.RUNNING and not self.work and self._still_in_this_visit():
            text = _("This record has no job. “manage.py workflows adopt --repair” gives it one.")
            found.append(pages.Banner("error", text))
        return found

    def _still_in_this_visit(self) -> bool:
        rows = type(self.record)._base_manager.using(self.run.db)
        return bool(rows.filter(pk=self.record.pk, state_version=self.version).exists())

    @cached_property
    def _executions(self) -> list[Execution]:
        return list(self.run.executions.reverse()[: self._limit])

    @property
    def calls(self) -> list[tuple[Execution, str]]:
        """What connectors were asked, with what they gave."""
        tasks = self.run.graph.tasks
        return [
            (one, _result(one.result))
            for one in self._executions
            if one.lane not in tasks or tasks[one.lane].connector
        ]

    @property
    def compensations(self) -> list[tuple[Execution, str]]:
        undos = {
            one: self.run.graph.tasks.get(f"{one.lane}/{Kind.UNDO}") for one in self._executions
        }
        return [(one, task.name if task else "") for one, task in undos.items() if one.undo]

    @cached_property
    def events(self) -> list[tuple[Event, str]]:
        waiting = self.run.events.filter(status__in=[Event.Status.KEPT, Event.Status.FAILED])
        return [(one, storable(one.arguments, 500)) for one in waiting[: self._limit]]

    @cached_property
    def timeline(self) -> list[Any]:
        return list(self.run.history.reverse()[: self._limit])

    @property
    def is_cut(self) -> bool:
        return self._limit in (len(self.timeline), len(self._executions), len(self.events))

    @property
    def diagram(self) -> str:
        path = self.run.history.order_by().values_list("from_state", "to_state").distinct()
        return diagrams.svg(self.run.graph, path=path, current=self.run.state or None)


def _group_of(failure: Failure) -> dict[str, str]:
    return {"workflow": failure.model, "step": failure.step, "fingerprint": failure.fingerprint}


def _due(work: Work) -> float:
    return work.job.due


def _result(text: str) -> str:
    try:
        result = json.loads(text)
        lines = [f"{name} = {value}" for name, value in result["fields"].items()]
        if returned := result["returned"]:
            lines.append(f"{returned[0]}({', '.join(repr(v) for v in returned[1].values() if v)})")
    except (ValueError, KeyError, TypeError):
        return storable(text)
    return storable("\n".join(lines))
