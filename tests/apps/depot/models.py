"""Workflows for the tests of commands, deploys and observing."""

import uuid
from datetime import timedelta

from django.db import models
from django_fsm import FSMField

from tests.apps.core.script import play
from workflows import End, Every, Retry, Timeout, Wait, connector, step, transition
from workflows.models import Workflow


class Hamper(Workflow):
    region = models.CharField(max_length=20, default="north")
    weight = models.IntegerField(default=1)
    fragile = models.BooleanField(default=False)
    held = models.BooleanField(default=False)
    collect_by = models.DateTimeField(null=True, blank=True)

    def should_start(self):
        return not self.held

    @step(next="book_courier")
    def weigh(self, ctx):
        return play("weigh", self, ctx)

    @connector(next="on_shelf", retry=Retry(max_attempts=2, initial_interval=60))
    def book_courier(self, ctx):
        return play("book_courier", self, ctx)

    @book_courier.compensation
    def cancel_courier(self, ctx):
        return play("cancel_courier", self, ctx)

    on_shelf = Wait(
        timers=[
            Timeout(at="collect_by", to="returned"),
            Every(timedelta(days=1), action="remind"),
        ]
    )

    def remind(self, ctx):
        return play("remind", self, ctx)

    @transition(source="on_shelf", target="collected")
    def collect(self):
        pass

    collected = End()
    returned = End(success=False)


class Keg(Workflow):
    """A model with a key and a state column of its own."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    status = FSMField(default="seal", db_index=True)
    owner = models.CharField(max_length=20, blank=True)
    state_field = "status"

    def should_start(self):
        return self.owner != "nobody"

    @step(next="sealed")
    def seal(self, ctx):
        return play("seal", self, ctx)

    sealed = End()


class ColdKeg(Keg):
    @step(next="chill")
    def seal(self, ctx):
        pass

    @step(next="sealed")
    def chill(self, ctx):
        pass
