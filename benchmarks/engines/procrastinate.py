"""Procrastinate: it has no checkpoints, so a step is a job that defers the next one."""

import asyncio
import logging
from concurrent.futures import ThreadPoolExecutor

from django.conf import settings
from procrastinate import PsycopgConnector
from procrastinate.contrib.django import app
from procrastinate.contrib.django.models import ProcrastinateJob

from benchmarks import work
from benchmarks.plain.models import Narrow, Wide

Record = Wide if work.KIND == "wide" else Narrow
PROCESSES = 2


@app.task(name="perform", retry=2)
def perform(key, step):
    work.on_key(Record, key, step)
    if step in work.FOLLOWING:
        perform.defer(key=key, step=work.FOLLOWING[step])


def install():
    pass


def enqueue(keys):
    perform.batch_defer(*({"key": key, "step": work.STEPS[0]} for key in keys))


async def _serve(concurrency, pool):
    # Left alone, asyncio would allow only a few more threads than there are cores.
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(concurrency))
    connector = PsycopgConnector(conninfo=settings.SPEC.database, min_size=pool, max_size=pool)
    worker = app.with_connector(connector)
    async with worker.open_async():
        await worker.run_worker_async(concurrency=concurrency)


def serve(index):
    logging.getLogger("procrastinate").setLevel(logging.ERROR)
    asyncio.run(_serve(**settings.SPEC.tuning))


def finished():
    return ProcrastinateJob.objects.filter(status="succeeded", args__step=work.STEPS[-1]).count()
