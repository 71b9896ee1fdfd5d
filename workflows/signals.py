"""What the engine announces. Each signal is sent after commit, with the model as its sender.

A receiver that raises is logged, and changes nothing for the record.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from django.db.models.signals import ModelSignal

# record, source, target, transition, triggered_by, actor
state_changed = ModelSignal(use_caching=True)
# record, step, attempt, error (ErrorInfo), exception, will_retry
attempt_failed = ModelSignal(use_caching=True)
# failure, record (None where it could not be loaded), exception (None where there was none)
failure_opened = ModelSignal(use_caching=True)

# For tracing. A wrapper is called with the job's database and the job, and its context is
# held while the handler runs. A source's text is stored with a run's first history entry.
handler_wrappers: list[Callable[[str, Any], AbstractContextManager[Any]]] = []
trace_sources: list[Callable[[], str]] = []
