"""What people build for themselves: django-fsm, with one django-q2 task a step."""

from types import SimpleNamespace

from django.core.management import call_command
from django.db import transaction
from django.utils import timezone
from django_q.conf import Conf
from django_q.models import OrmQ
from django_q.tasks import async_task

from benchmarks import work
from benchmarks.plain.models import FsmNarrow, FsmWide

Record = FsmWide if work.KIND == "wide" else FsmNarrow
PROCESSES = 1  # The cluster forks its two workers.


def perform(key):
    try:
        with transaction.atomic():
            record = Record.objects.select_for_update().get(pk=key)
            step = record.state
            work.on_instance(record, step)
            getattr(record, f"leave_{step}")()
            record.save(update_fields=[step, "state"])
            if step in work.FOLLOWING:
                async_task(perform, key)
    except work.FirstAttemptError:
        # django-q2's own retry would wait for the task's lock to expire.
        async_task(perform, key)


def install():
    pass


def enqueue(keys):
    """django-q2 has no bulk call: collect its signed packages, and insert them together."""
    packages = []
    collector = SimpleNamespace(enqueue=packages.append, list_key=Conf.CLUSTER_NAME)
    for key in keys:
        async_task(perform, key, broker=collector)
    OrmQ.objects.bulk_create(
        OrmQ(key=Conf.CLUSTER_NAME, payload=package, lock=timezone.now()) for package in packages
    )


def serve(index):
    call_command("qcluster")


def finished():
    return Record.objects.filter(state="done").count()
