"""Makes a stock `manage.py qcluster` run workflows.

`Broker` is the project's own broker, ORM or Redis, and passes its tasks through untouched. No
workflow job travels through it. Its one addition is to put `SupervisedSentinel` in charge of
the cluster, whose workers then run due jobs whenever they have no task.
"""

import inspect
import logging
import time
import traceback
from typing import TYPE_CHECKING, Any

from django.db import connections
from django.utils.module_loading import import_string
from django_q import brokers
from django_q.cluster import Sentinel
from django_q.conf import Conf

from workflows.broker.sentinel import take_over
from workflows.conf import config

logger = logging.getLogger("workflows")


def _projects_broker() -> Any:
    """The class that django-q2 would choose if `broker_class` did not name ours."""
    choices = (
        (config().BROKER, config().BROKER),
        (Conf.IRON_MQ, "django_q.brokers.ironmq.IronMQBroker"),
        (isinstance(Conf.SQS, dict), "django_q.brokers.aws_sqs.Sqs"),
        (Conf.ORM, "django_q.brokers.orm.ORM"),
        (Conf.MONGO, "django_q.brokers.mongo.Mongo"),
        (True, "django_q.brokers.redis_broker.Redis"),
    )
    return import_string(next(str(path) for chosen, path in choices if chosen))


_Base = brokers.Broker if TYPE_CHECKING else _projects_broker()


class Broker(_Base):  # type: ignore[misc, valid-type]
    _failing = False

    def ping(self) -> Any:
        # A sentinel's first act is to ping its broker, and django-q2 has no other hook there.
        for frame, _line in traceback.walk_stack(inspect.currentframe()):
            if frame.f_code is Sentinel.start.__code__:
                take_over(frame.f_locals["self"])
        return super().ping()

    def dequeue(self) -> Any:
        # An exception would cost the pusher 10 s and its life, and a traceback each time.
        try:
            tasks = super().dequeue()
        except Exception as error:
            if not self._failing:
                logger.error("The broker cannot be reached, and will be tried again: %s", error)
            self._failing = True
            connections.close_all()
            time.sleep(0.5)
            return None
        self._failing = False
        return tasks
