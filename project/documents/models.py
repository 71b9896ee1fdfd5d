"""Document approval: remind the reviewer, then escalate to a manager, then give up."""

from datetime import timedelta

from django import forms
from django.db import models
from django.utils import timezone

from project.standins import mailer
from workflows import End, Every, Retry, Timeout, Wait, connector, transition
from workflows.models import Workflow

MAIL_RETRY = Retry(max_attempts=3, give_up_on=mailer.Bounced)


def tomorrow():
    return timezone.now() + timedelta(days=1)


def in_three_days():
    return timezone.now() + timedelta(days=3)


class RejectionForm(forms.Form):
    comment = forms.CharField(max_length=500, widget=forms.Textarea(attrs={"rows": 3}))


class Document(Workflow):
    title = models.CharField(max_length=200)
    reviewer = models.EmailField(default="reviewer@example.com")
    manager = models.EmailField(default="manager@example.com")
    remind_at = models.DateTimeField(
        default=tomorrow, null=True, blank=True, help_text="Leave it empty for no reminder."
    )
    due_at = models.DateTimeField(default=in_three_days, help_text="When the manager takes over.")
    comment = models.CharField(max_length=500, blank=True, editable=False)

    def __str__(self):
        return self.title

    in_review = Wait(
        timers=[
            Timeout(at="remind_at", action="remind_reviewer", connector=True, retry=MAIL_RETRY),
            Timeout(at="due_at", to="escalate"),
        ]
    )

    def remind_reviewer(self, ctx):
        mailer.send(self.reviewer, "Reminder", key=ctx.idempotency_key)

    @connector(next="escalated", retry=MAIL_RETRY)
    def escalate(self, ctx):
        mailer.send(self.manager, "Escalation", key=ctx.idempotency_key)

    escalated = Wait(
        timers=[
            Every(timedelta(days=2), action="remind_manager", connector=True, retry=MAIL_RETRY),
            Timeout(after=timedelta(days=7), to="expired"),
        ]
    )

    def remind_manager(self, ctx):
        mailer.send(self.manager, "Reminder", key=ctx.idempotency_key)

    @transition(source=["in_review", "escalated"], target="approved")
    def approve(self): ...

    @transition(source=["in_review", "escalated"], target="rejected", form=RejectionForm)
    def reject(self, comment):
        self.comment = comment

    approved = End()
    rejected = End(success=False)
    expired = End(success=False)
