from datetime import timedelta

from project.documents.models import Document
from workflows.testing import advance, drain

REMINDER = "Reminder to reviewer@example.com"
ESCALATION = "Escalation to manager@example.com"


def days(count):
    return timedelta(days=count, minutes=1)


def test_a_prompt_approval_sends_no_mail(books):
    Document.objects.create(title="Policy").approve()
    advance(days(30))
    assert (Document.objects.get().state, books.mail()) == ("approved", [])


def test_the_reviewer_is_reminded_and_then_the_manager_decides(books):
    document = Document.objects.create(title="Policy")
    advance(days(1))
    assert (Document.objects.get().state, books.mail()) == ("in_review", [REMINDER])
    advance(days(2))
    assert (Document.objects.get().state, books.mail()) == ("escalated", [REMINDER, ESCALATION])

    document.reject(comment="Too vague")
    advance(days(30))
    assert Document.objects.values_list("state", "comment").get() == ("rejected", "Too vague")
    assert books.mail() == [REMINDER, ESCALATION]


def test_a_manager_who_ignores_three_reminders_lets_it_expire(books):
    Document.objects.create(title="Policy", remind_at=None)
    advance(days(30))
    assert Document.objects.get().state == "expired"
    assert books.mail() == [ESCALATION, *["Reminder to manager@example.com"] * 3]


def test_a_later_due_date_puts_off_the_escalation(db):
    document = Document.objects.create(title="Policy")
    document.due_at += timedelta(days=2)
    document.save()
    advance(days(4))
    assert Document.objects.get().state == "in_review"
    advance(days(1))
    assert Document.objects.get().state == "escalated"


def test_a_bounced_reminder_can_be_sent_again_to_a_corrected_address(books):
    Document.objects.create(title="Policy", reviewer="reviewer@example.invalid")
    advance(days(1))
    document = Document.objects.failed().get()
    assert document.state == "in_review"

    document.reviewer = "reviewer@example.com"
    document.retry()
    drain()
    assert (Document.objects.get().workflow.status, books.mail()) == ("waiting", [REMINDER])
