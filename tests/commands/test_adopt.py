import io
import re
import threading
from datetime import timedelta

import pytest
from django.core import serializers
from django.core.management import call_command
from django.db import connection, transaction
from django.db.models import Q
from django.utils import timezone

from tests.apps.core import script
from tests.apps.core.models import Purchase, Reservation
from tests.apps.depot.helpers import by_sql, failed_hampers, hampers, refused, states_of, workflows
from tests.apps.depot.models import ColdKeg, Hamper, Keg
from tests.support.runs import fresh, path
from tests.support.waiting import wait_until
from workflows.models import History, Job
from workflows.models.identity import all_rows
from workflows.operations import adopting
from workflows.testing import advance, drain

pytestmark = pytest.mark.django_db
DAY = timedelta(days=1)


def stored(count, state="", **fields):
    """Rows from before the model was a workflow."""
    made = hampers(count, held=True, **fields)
    for hamper in made:
        by_sql(hamper, state=state)
    return made


def started():
    return Hamper.objects.filter(state_version__gt=0).count()


def test_a_dry_run_shows_what_would_start_and_which_timers_would_fire():
    stored(3)
    stored(2, "on_shelf", collect_by=timezone.now() - DAY)
    stored(1, "on_shelf", collect_by=timezone.now() + DAY)
    stored(4, "archived")
    hampers(1)
    out = workflows("adopt", "hamper", "--dry-run")
    assert "6 records to start" in out
    assert re.search(r"weigh +3 +the step runs\n +on_shelf +3 +they wait", out)
    assert "Fires at once for 2 records: the timeout from 'on_shelf' to 'returned'." in out
    assert "Left out: 4 records in 'archived'" in out
    assert started() == 1


def test_each_record_starts_once_in_the_state_that_it_has():
    new, late = stored(3), stored(1, "on_shelf", collect_by=timezone.now() - DAY)
    unknown = stored(1, "archived")
    assert "Started 4 records." in workflows("adopt", "hamper", "--batch-size", 2, "--yes")
    assert "0 records to start" in workflows("adopt", "hamper", "--yes")
    drain()
    assert states_of(new + late + unknown) == ["on_shelf"] * 3 + ["returned", "archived"]
    assert path(late[0]) == [("on_shelf", "initial"), ("returned", "timeout")]
    assert len(script.calls["weigh"]) == 3


def test_old_rows_can_be_put_straight_into_an_end():
    old, new = stored(2, region="south"), stored(1)
    workflows("adopt", "hamper", "--filter", "region=south", "--into", "Collected", "--yes")
    assert (states_of(old + new), Job.objects.count()) == (["collected", "collected", ""], 0)


@pytest.mark.parametrize(
    ("arguments", "count"),
    [
        (["--filter", "Weight >= 5"], 2),
        (["--filter", "weight__in=1, 7", "--exclude", "region=south"], 1),
        (["--filter", "fragile=Yes"], 2),
        (["--filter", "fragile=false"], 1),
        (["--filter", "region!=south"], 1),
        (["--filter", "region__istartswith=SO"], 2),
        (["--filter", "collect_by__lt=2 days ago"], 2),
        (["--filter", "collect_by__date=4 March 2020"], 2),
        (["--filter", "collect_by__year=2020"], 2),
        (["--filter", "collect_by__isnull=true"], 1),
        (["--filter", "collect_by=null"], 1),
        (["--state", "on shelf"], 2),
    ],
)
def test_filters_are_read_as_people_type_them(arguments, count):
    stored(1)
    stored(2, "on_shelf", region="south", weight=7, fragile=True, collect_by="2020-03-04T10:00Z")
    workflows("adopt", "hamper", *arguments, "--yes")
    assert started() == count


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("regoin=south", "Did you mean 'region'"),
        ("weight=heavy", "expected a number"),
        ("weight__about=3", "Unsupported lookup"),
        ("weight__range=3", "two ends"),
        ("fragile=maybe", "true or false"),
        ("south", "is no filter"),
    ],
)
def test_a_bad_filter_starts_nothing_and_says_why(text, why):
    stored(1)
    assert why in str(refused("adopt", "hamper", "--filter", text, "--yes")[0])
    assert started() == 0


def test_a_filter_across_many_related_rows_starts_a_record_once_and_does_not_touch_it():
    purchase = Purchase.objects.create(note="later")
    Reservation.objects.bulk_create([Reservation(purchase=purchase) for _ in range(2)])
    out = workflows("adopt", "core.purchase", "--filter", "reservation__isnull=no", "--yes")
    assert "1 record to start" in out
    assert (purchase.workflow.jobs.count(), fresh(purchase).touched) == (1, purchase.touched)


def test_uuid_keys_an_own_state_field_and_a_multi_table_child():
    plain, cold = Keg.objects.create(owner="nobody"), ColdKeg.objects.create(owner="nobody")
    assert "Started 1 record." in workflows("adopt", "depot.keg", "--yes")
    assert "Started 1 record." in workflows("adopt", "cold keg", "--yes")
    drain()
    assert [state for state, _ in path(plain)] == ["seal", "sealed"]
    assert [state for state, _ in path(cold)] == ["seal", "chill", "sealed"]


def test_an_event_that_came_before_the_start_is_delivered():
    [hamper] = stored(1, "on_shelf")
    assert fresh(hamper).workflow.send("collect") == "kept"
    workflows("adopt", "hamper", "--yes")
    drain()
    assert states_of([hamper]) == ["collected"]


def test_a_spread_adoption_keeps_an_even_pace(monkeypatch):
    stored(6)
    pauses = []
    monkeypatch.setattr(adopting.time, "sleep", lambda wait: pauses.append((started(), wait)))
    workflows("adopt", "hamper", "--spread", "1 hour", "--yes")
    assert pauses == [(number, pytest.approx(600, abs=30)) for number in range(1, 6)]


@pytest.mark.parametrize("on_a_terminal", [True, False])
def test_only_a_terminal_gets_a_progress_bar(on_a_terminal):
    stored(3)
    errors = io.StringIO()
    errors.isatty = lambda: on_a_terminal
    call_command("workflows", "adopt", "hamper", "--yes", stdout=io.StringIO(), stderr=errors)
    assert ("3/3" in errors.getvalue()) == on_a_terminal


def test_a_batch_takes_as_many_queries_whatever_its_size(django_assert_max_num_queries):
    hampers(300, held=True)
    with django_assert_max_num_queries(15):
        assert adopting.Adoption(Hamper._workflow_graph, "default", Q()).start(bool) == 300


@pytest.mark.postgres
@pytest.mark.django_db(transaction=True)
def test_a_record_that_someone_is_starting_holds_up_no_other_and_starts_once():
    busy, *others = hampers(3, held=True)

    def adopt():
        workflows("adopt", "hamper", "--yes")
        connection.close()

    thread = threading.Thread(target=adopt)
    with transaction.atomic():
        busy.workflow.start()
        thread.start()
        wait_until(lambda: all(fresh(other).state_version for other in others))
    thread.join()
    assert (Job.objects.count(), History.objects.count()) == (3, 3)


def test_repair_gives_loaded_fixtures_their_jobs_timers_and_failures():
    failed_hampers(1)
    hampers(1)
    hampers(1, state="on_shelf", collect_by=timezone.now() + 2 * DAY)
    dump = serializers.serialize("json", Hamper.objects.order_by("pk"))
    Hamper.objects.all().delete()
    for loaded in serializers.deserialize("json", dump):
        loaded.save()
    failed, running, resting = Hamper.objects.order_by("pk")
    assert "3 started records do not match: see --repair" in workflows("adopt", "hamper")
    assert "Repaired 3 records." in workflows("adopt", "hamper", "--repair", "--yes")
    assert "0 records to repair" in workflows("adopt", "hamper", "--repair")
    assert failed.workflow.status == "failed"
    advance(3 * DAY)
    assert states_of([running, resting]) == ["on_shelf", "returned"]


def test_a_new_timer_counts_from_when_the_record_entered_its_state():
    old, new = hampers(2, state="on_shelf")
    by_sql(old, state_entered_at=timezone.now() - 5 * DAY)
    Job.objects.filter(lane__endswith="remind").delete()
    out = workflows("adopt", "hamper", "--repair", "--yes")
    assert "set the timer 'remind' of 'on_shelf', at once for 1" in out
    drain()
    assert (len(script.calls["remind"]), new.workflow.jobs.count()) == (1, 2)


def test_repair_leaves_sound_records_and_timers_that_have_fired_alone():
    failed_hampers(1)
    hampers(1)
    advance(DAY)
    Job.objects.filter(lane__endswith="remind").delete()
    hampers(1)
    stored(1, "weigh")
    assert "0 records to repair" in workflows("adopt", "hamper", "--repair")


def test_repair_drops_the_jobs_of_a_timer_that_was_removed():
    [hamper] = hampers(1, state="on_shelf")
    timeout = all_rows(Job, "default").filter(lane__endswith="to:returned")
    timeout.update(lane="depot.hamper/on_shelf/to:binned")
    assert "to:binned" in refused("check")[1]
    workflows("adopt", "hamper", "--repair", "--yes")
    assert {job.lane for job in hamper.workflow.jobs} < set(Hamper._workflow_graph.tasks)
    assert hamper.workflow.jobs.count() == 2
    assert "match the code" in workflows("check")
