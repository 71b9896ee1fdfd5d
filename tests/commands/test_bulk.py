from datetime import timedelta

import pytest
from django.contrib.auth.models import User
from django.utils import timezone

from tests.apps.core import script
from tests.apps.depot.helpers import failed_hampers, hampers, refused, states_of, workflows
from workflows import PermanentError
from workflows.models import Failure
from workflows.testing import advance, drain

pytestmark = pytest.mark.django_db


@pytest.fixture
def terminal(monkeypatch):
    monkeypatch.setattr("sys.stdin.isatty", lambda: True)
    return lambda answer: monkeypatch.setattr("builtins.input", answer)


def test_retry_takes_only_the_failures_that_match_and_records_who_and_why():
    User.objects.create_superuser("Ada")
    wanted, other = failed_hampers(2, KeyError("gone")), failed_hampers(1)
    filters = ("hamper", "--step", "Weigh", "--exception", "keyerror")
    out = workflows("retry", *filters, "--reason", "fixed", "--by", "ada", "--yes")
    assert "Retried 2 records, skipped 0." in out
    assert states_of(wanted + other) == ["weigh", "weigh", "failed"]
    entry = wanted[0].workflow.history.last()
    assert (entry.actor_name, entry.reason) == ("Ada", "fixed")


def test_a_dry_run_lists_the_groups_by_a_fingerprint_that_selects_them():
    failed_hampers(2, KeyError("gone"))
    [other] = failed_hampers(1)
    fingerprint = other.workflow.failure.fingerprint
    out = workflows("abandon", "--dry-run", "--yes")
    assert "3 open failures match." in out
    assert f"{fingerprint}  the scale is off" in out
    assert Failure.objects.count() == 3
    workflows("abandon", "--fingerprint", fingerprint, "--yes")
    assert (states_of([other]), Failure.objects.count()) == (["abandoned"], 2)


def test_failures_are_chosen_by_age():
    old = failed_hampers(1)
    Failure.objects.update(opened_at=timezone.now() - timedelta(days=3))
    new = failed_hampers(1)
    workflows("retry", "--since", "1h", "--yes")
    workflows("abandon", "--older-than", "2 days ago", "--yes")
    assert states_of(old + new) == ["abandoned", "weigh"]


def test_with_no_terminal_nothing_changes_without_yes():
    made = failed_hampers(1)
    assert "--yes" in str(refused("abandon")[0])
    assert states_of(made) == ["failed"]


def test_what_fails_while_the_question_is_open_is_left_alone(terminal):
    shown, later = failed_hampers(1), []
    terminal(lambda question: "")
    assert "Nothing has changed." in workflows("abandon")
    terminal(lambda question: later.extend(failed_hampers(1)) or " Yes")
    workflows("abandon")
    assert states_of(shown + later) == ["abandoned", "failed"]


@pytest.mark.parametrize(("flags", "undone"), [((), 1), (("--no-compensate",), 0)])
def test_abandon_compensates_unless_told_not_to(flags, undone):
    script.plan("book_courier", PermanentError("refused"), TimeoutError(), TimeoutError())
    refused_one, in_doubt = hampers(2)
    advance(60)
    assert "For 1 the outcome is unknown" in workflows("abandon", "--outcome=unknown", "-y", *flags)
    drain()
    assert states_of([refused_one, in_doubt]) == ["failed", "abandoned"]
    assert len(script.calls["cancel_courier"]) == undone


def test_skipped_records_are_explained_and_fail_the_command():
    User.objects.create_user("guest")
    [hamper] = failed_hampers(1)
    error, out = refused("retry", "--by", "guest", "--yes")
    assert f"1: No permission. Such as depot.hamper {hamper.pk}." in out
    assert error.returncode == 1


def test_a_spread_retry_is_left_to_the_cluster():
    failed_hampers(4)
    assert "The cluster will retry them" in workflows("retry", "--spread", "1 hour", "--yes")
    drain()
    assert Failure.objects.count() == 3
    advance(3600)
    assert Failure.objects.count() == 0


@pytest.mark.parametrize(
    ("arguments", "why"),
    [
        (["hampre"], "Did you mean 'depot.Hamper'"),
        (["hamper", "--step", "wiegh"], "Did you mean 'weigh'"),
        (["--kind", "stuk"], "Did you mean 'stuck'"),
        (["--before", "03/04/2026"], "could mean"),
        (["--by", "nobody"], "exactly one user"),
        (["--database", "replica"], "There are: default"),
        # As from a script whose variable was not set. It must not widen to everything.
        ([""], "is empty"),
        (["--step", ""], "--step is empty"),
        (["--search", " "], "--search is empty"),
    ],
)
def test_bad_input_changes_nothing_and_says_why(arguments, why):
    made = failed_hampers(1)
    assert why in str(refused("abandon", *arguments, "--yes")[0])
    assert states_of(made) == ["failed"]


def test_naming_the_state_in_which_records_wait_points_to_the_step_that_failed():
    failed_hampers(1)
    error, _out = refused("retry", "hamper", "--step", "Failed", "--yes")
    assert "takes what failed: weigh" in str(error)
