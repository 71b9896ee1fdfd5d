"""A connector's call: made outside any transaction, with its key committed beforehand."""

import asyncio
import inspect
from collections.abc import Awaitable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from asgiref.sync import async_to_sync

from workflows import signals
from workflows.definition.graph import Task
from workflows.definition.handlers import Context
from workflows.engine import results
from workflows.exceptions import InvalidResult, RetryAfter, TimeLimitExceeded
from workflows.models import snapshot
from workflows.store.jobs import JobRow

_UNWINDING = 1.0


@dataclass(eq=False)
class Call:
    db: str
    job: JobRow
    task: Task
    record: Any
    ctx: Context
    # An earlier call under this key may have had its effect.
    in_doubt: bool

    @property
    def patience(self) -> float:
        """Seconds until its thread is given up. A coroutine first gets to heed its cancellation."""
        cancellable = inspect.iscoroutinefunction(self.task.handler)
        return self.task.time_limit + (_UNWINDING if cancellable else 0)

    def make(self) -> str:
        """Runs the handler, and returns its result for the journal."""
        record, task = self.record, self.task
        assert task.handler
        before = snapshot.stored(record)
        record._workflow_running = task.handler.__name__
        with traced(self.db, self.job):
            returned = task.handler(record, self.ctx)
            if inspect.isawaitable(returned):
                returned = async_to_sync(self._await)(returned)
        if record.state_field in snapshot.edits(record):
            raise InvalidResult(f"{task.name} set the state itself. Return Goto(...) instead.")
        return results.encode(record, before, results.checked(returned, task, record))

    async def _await(self, result: Awaitable[Any]) -> Any:
        try:
            async with asyncio.timeout(self.task.time_limit) as limit:
                return await result
        except TimeoutError as error:
            if limit.expired():
                raise overrun(self.task) from error
            raise

    def had_no_effect(self, error: BaseException) -> bool:
        refused = isinstance(error, RetryAfter) or self.task.retry.is_permanent(error)
        ran_on = isinstance(error, InvalidResult | TimeLimitExceeded)
        return refused and not ran_on and not self.in_doubt


def overrun(task: Task) -> TimeLimitExceeded:
    return TimeLimitExceeded(f"{task.name} ran past its time limit of {task.time_limit:g} s.")


@contextmanager
def traced(db: str, job: JobRow) -> Iterator[None]:
    with ExitStack() as stack:
        for wrapper in signals.handler_wrappers:
            stack.enter_context(wrapper(db, job))
        yield
