import pickle

import pytest
from django.contrib.auth.models import AnonymousUser
from django.core.exceptions import PermissionDenied
from django.template import Context, Template
from django_fsm import TransitionNotAllowed, can_proceed, has_transition_perm
from django_fsm.signals import post_transition

from tests.apps.core.models import Errand, Purchase
from tests.apps.core.script import calls, plan
from tests.support.runs import fresh, path
from workflows import NoMatchingRoute, PermanentError, StaleRecord, WorkflowError
from workflows.testing import advance, drain

pytestmark = pytest.mark.django_db


@pytest.fixture
def waiting():
    """A copy that was made before the run came to `approval`."""
    purchase = Purchase.objects.create(total=5000)
    drain()
    return purchase


@pytest.fixture
def failed():
    plan("charge", PermanentError("declined"))
    purchase = Purchase.objects.create()
    drain()
    return purchase


def test_a_transition_judges_the_stored_state_and_keeps_the_copys_edits(waiting, user_with):
    user = user_with("change_purchase")
    waiting.count = 7
    waiting.approve(note="fine", by=user, reason="ok")
    assert (waiting.state, waiting.state_version) == ("charge", 3)
    assert (fresh(waiting).count, fresh(waiting).note) == (7, "fine")
    entry = waiting.workflow.history.last()
    assert (entry.transition, entry.triggered_by) == ("approve", "manual")
    assert (entry.actor, entry.reason) == (user, "ok")


def test_history_outlives_its_actor(waiting, user_with):
    user = user_with("change_purchase")
    waiting.approve(by=user)
    user.delete()
    entry = waiting.workflow.history.last()
    assert (entry.actor, entry.actor_name) == (None, user.username)


def test_a_refusal_names_the_state_and_the_target(waiting):
    waiting.approve()
    drain()
    with pytest.raises(TransitionNotAllowed, match=r"in 'paid', so 'approve' cannot .* 'charge'"):
        waiting.approve()


def test_a_transition_that_raises_changes_neither_the_row_nor_the_copy(waiting):
    plan("approve", lambda purchase: purchase.extra.update(seen=True) or int("x"))
    waiting.count = 7
    with pytest.raises(ValueError):
        waiting.approve(note="half done")
    assert (waiting.note, waiting.count, fresh(waiting).state) == ("", 7, "approval")
    waiting.approve()
    assert (fresh(waiting).count, fresh(waiting).extra) == (7, {})


def test_expected_version_refuses_a_record_that_has_moved(waiting):
    with pytest.raises(StaleRecord):
        waiting.approve(expected_version=1)
    waiting.approve(expected_version=2)


def test_a_transition_with_no_target_keeps_the_visit_and_its_timer(waiting):
    waiting.nudge()
    waiting.nudge()
    with pytest.raises(TransitionNotAllowed, match=r"count < 2"):
        waiting.nudge()
    assert (fresh(waiting).count, waiting.state_version) == (2, 2)
    advance(3 * 86400)
    assert path(waiting)[-1] == ("expired", "timeout")


def test_a_transitions_routes_roll_back_and_reach_the_caller(waiting):
    with pytest.raises(Exception, match="division by zero"):
        waiting.settle()
    waiting.count = 5
    with pytest.raises(NoMatchingRoute):
        waiting.settle()
    assert fresh(waiting).note == ""
    waiting.count = 1
    waiting.settle()
    assert fresh(waiting).state == "paid"


def test_a_method_gets_by_and_reason_if_it_names_them(waiting):
    waiting.lapse(reason="late")
    assert fresh(waiting).note == "None/late"


def test_permissions_are_enforced_with_by(waiting, user_with):
    clerk = user_with("change_purchase")
    for call in (waiting.lapse, waiting.abandon):
        with pytest.raises(PermissionDenied):
            call(by=clerk)
    with pytest.raises(PermissionDenied):
        waiting.approve(by=AnonymousUser())
    waiting.approve(by=clerk)
    drain()
    with pytest.raises(PermissionDenied):
        waiting.refund(by=clerk)
    waiting.refund(by=user_with("delete_purchase"))
    assert waiting.workflow.status == "unsuccessful"


def test_retry_needs_its_own_permission_though_the_model_has_a_meta(failed, user_with):
    with pytest.raises(PermissionDenied):
        failed.retry(by=user_with("change_purchase"))
    failed.retry(by=user_with("retry_purchase"))
    failed.abandon(by=user_with("abandon_purchase"))
    assert failed.workflow.status == "abandoned"


def test_retry_gives_all_attempts_again_and_history_keeps_the_old_ones():
    plan("charge", *[OSError()] * 6)
    purchase = Purchase.objects.create()
    advance(10)
    purchase.retry()
    advance(10)
    assert [ctx.attempt for ctx in calls["charge"]] == [1, 2, 3, 1, 2, 3]
    assert len({ctx.idempotency_key for ctx in calls["charge"]}) == 1
    assert purchase.workflow.history.exclude(error="").count() == 6


def test_retry_needs_an_open_failure_and_abandon_an_unfinished_run(failed):
    failed.retry()
    with pytest.raises(TransitionNotAllowed, match="no open failure"):
        failed.retry()
    drain()
    with pytest.raises(TransitionNotAllowed, match="already ended"):
        failed.abandon()


def test_moving_a_record_cancels_its_pending_attempt():
    plan("charge", OSError())
    purchase = Purchase.objects.create()
    drain()
    purchase.hold()
    advance(60)
    assert (fresh(purchase).state, len(calls["charge"])) == ("approval", 1)


def test_run_now_ends_the_wait():
    plan("charge", OSError())
    purchase = Purchase.objects.create()
    drain()
    purchase.workflow.run_now()
    drain()
    assert fresh(purchase).state == "paid"


def test_a_record_abandoned_during_its_call_stays_abandoned():
    plan("charge", lambda purchase: fresh(purchase).abandon())
    purchase = Purchase.objects.create()
    drain()
    assert (fresh(purchase).state, fresh(purchase).charge_id) == ("abandoned", "")
    assert path(purchase)[-1] == ("abandoned", "ignored")
    assert purchase.workflow.failure.kind == "unapplied"
    with pytest.raises(TransitionNotAllowed, match="Dismiss it"):
        purchase.retry()
    purchase.workflow.dismiss(reason="refunded by hand")
    assert purchase.workflow.status == "abandoned"


def test_querysets_find_retry_and_abandon_failed_records(failed, waiting):
    plan("reserve", ValueError())
    other = Purchase.objects.create()
    drain()
    assert list(Purchase.objects.failed()) == [failed, other]
    assert list(Purchase.objects.failed(step="charge")) == [failed]
    for exception in (ValueError, "ValueError", "builtins.ValueError", " valueerror "):
        assert list(Purchase.objects.failed(exception=exception)) == [other]
    assert not Errand.objects.failed()
    result = Purchase.objects.all().retry()
    assert (result.done, result.skipped) == (2, 1)
    assert Purchase.objects.filter(pk=waiting.pk).abandon().done == 1


def test_calls_cannot_be_made_from_a_template_or_a_bare_manager(waiting):
    source = "{{ p.approve }}{{ p.abandon }}{{ p.reserve }}{{ p.workflow.start }}{{ all.abandon }}"
    Template(source).render(Context({"p": waiting, "all": Purchase.objects.all()}))
    assert fresh(waiting).state == "approval"
    assert not hasattr(Purchase.objects, "abandon")
    assert not hasattr(Purchase.objects, "retry")


def test_every_move_is_a_django_fsm_transition(user_with):
    seen = []

    def receiver(name, source, target, **kwargs):
        seen.append((name, source, target))

    post_transition.connect(receiver, Purchase)
    purchase = Purchase.objects.create(total=5000)
    assert {t.target for t in purchase.get_available_state_transitions()} >= {"approval", "charge"}
    clerk = user_with("change_purchase")
    assert not list(purchase.get_available_user_state_transitions(clerk))
    drain()
    purchase.refresh_from_db()
    assert can_proceed(purchase.approve) and can_proceed(purchase.abandon)
    assert not can_proceed(purchase.refund) and not can_proceed(purchase.retry)
    assert has_transition_perm(purchase.approve, clerk)
    purchase.abandon()
    post_transition.disconnect(receiver, Purchase)
    assert seen == [("reserve", "reserve", "approval"), ("abandon", "approval", "abandoned")]


def test_a_plain_transition_and_save_move_the_run(waiting):
    waiting.refresh_from_db()
    waiting.wave_through()
    waiting.save()
    assert waiting.workflow.history.last().transition == "wave_through"
    assert waiting.workflow.jobs.count() == 1
    drain()
    assert fresh(waiting).state == "paid"


def test_a_call_on_an_unsaved_record_says_so():
    with pytest.raises(WorkflowError, match="Save it first"):
        Purchase().abandon()


def test_a_pickled_copy_keeps_its_edits(waiting):
    waiting.count = 3
    pickle.loads(pickle.dumps(waiting)).approve()
    assert fresh(waiting).count == 3
