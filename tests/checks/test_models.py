from functools import partial
from unittest import mock

import django_fsm
import pytest
from django.db import models

from tests.checks.support import assert_reports, codes, declare, go
from workflows import End, Wait, step, transition
from workflows.checks import check_workflows_together
from workflows.models import Workflow, WorkflowManager, WorkflowQuerySet

indexed = partial(django_fsm.FSMField, db_index=True)


def meta(**options):
    return type("Meta", (), options)


def test_a_step_written_over_a_field_in_the_same_class_is_found():
    class Thing(Workflow):
        charge = models.IntegerField()

        @step("done")
        def charge(self, ctx): ...  # noqa: F811

        done = End()

    assert_reports(Thing.check(), "E106", "'charge'", "twice")


def test_a_field_written_over_a_state_is_found():
    class Thing(Workflow):
        a = go("paid")
        paid = End()
        paid = models.BooleanField()  # noqa: PIE794

    assert "E106" in codes(Thing.check())


@pytest.mark.parametrize(
    ("abstract", "name"), [(True, "owner"), (False, "owner"), (False, "owner_id")]
)
def test_a_state_that_hides_an_inherited_field_is_found(abstract, name):
    owner = models.ForeignKey("self", models.CASCADE)
    members = {"__module__": "tests.checks.models", "owner": owner, "Meta": meta(abstract=abstract)}
    base = type("Base", (models.Model,), members)
    model = declare(bases=(Workflow, base), **{name: go()})
    assert_reports([one for one in model.check() if one.id[0] == "w"], "E106", repr(name))


def test_a_state_that_shares_a_reverse_accessor_is_found():
    model = declare(refunds=go())

    class Refund(models.Model):
        thing = models.ForeignKey(model, models.CASCADE, related_name="refunds")

    assert_reports(model.check(), "E106", "'refunds'")


@pytest.mark.parametrize("name", ["save", "delete", "clean", "retry", "abandon", "workflow"])
def test_a_state_or_transition_may_not_take_a_name_of_the_base_class(name):
    assert_reports(declare(**{name: go()}).check(), "E107", f"Workflow.{name}")
    members = {"a": Wait(), name: transition("a", "done")(lambda self: None)}
    assert_reports(declare("Other", **members).check(), "E107", f"Workflow.{name}")


def test_a_state_called_check_is_found_though_it_hides_the_way_in(isolated):
    declare(check=go())
    assert_reports(check_workflows_together(isolated.get_app_configs()), "E107", "Workflow.check")


@pytest.mark.parametrize("name", ["workflow", "retry"])
def test_a_field_may_not_take_the_name_of_a_call(name):
    model = declare(a=go(), **{name: models.IntegerField()})
    assert_reports(model.check(), "E107", f"field {name!r}", "db_column")


def test_a_hand_written_retry_transition_is_refused_but_an_override_is_not():
    retry = django_fsm.transition("state", "done", "a")(lambda self: None)
    assert_reports(declare(a=go(), retry=retry).check(), "E107", "django-fsm transition")
    assert declare("Other", a=go(), retry=lambda self, **options: None).check() == []


def test_a_composite_key_is_refused():
    columns = {"x": models.IntegerField(), "y": models.IntegerField()}
    model = declare(a=go(), pk=models.CompositePrimaryKey("x", "y"), **columns)
    assert_reports(model.check(), "E601", "CompositePrimaryKey")


def test_a_key_with_no_one_spelling_is_refused():
    model = declare(a=go(), id=models.FloatField(primary_key=True))
    assert_reports(model.check(), "E601", "FloatField")


@pytest.mark.parametrize(
    ("field", "code", "words"),
    [
        (lambda: models.CharField(max_length=50), "E602", "Make it a django_fsm.FSMField"),
        (django_fsm.FSMField, "W608", "db_index=True"),
        (django_fsm.FSMIntegerField, "E602", "holds text"),
        (lambda: indexed(max_length=8), "E603", "max_length=9"),
        (lambda: indexed(default="Done"), "E604", "mean 'done'?"),
        (lambda: indexed(choices=[("a", "A"), ("done", "D")]), "W606", "'failed'"),
    ],
)
def test_the_state_field_must_be_able_to_hold_every_state(field, code, words):
    model = declare(a=go(), state_field="status", status=field())
    assert_reports(model.check(), code, "'status'", words)


def test_a_misspelt_state_field_gets_the_nearest_name():
    model = declare(a=go(), state_field="stauts", status=indexed())
    assert_reports(model.check(), "E602", "mean 'status'?")


def test_a_postal_state_beside_the_workflows_needs_state_field():
    address = {"state": models.CharField(max_length=2)}
    assert_reports(declare(a=go(), **address).check(), "E602", "another name")
    cured = {"state": models.CharField(max_length=2), "stage": indexed()}
    assert declare("Other", a=go(), state_field="stage", **cured).check() == []


def test_the_version_column_may_not_be_replaced():
    assert_reports(declare(a=go(), state_version=None).check(), "E602", "state_version")


def test_a_manager_that_would_start_no_runs_is_refused():
    class Bypassing(WorkflowManager):
        def get_queryset(self):
            return models.QuerySet(self.model)

    assert_reports(declare(a=go(), objects=models.Manager()).check(), "E605", "'objects'")
    assert_reports(declare("Other", a=go(), more=Bypassing()).check(), "E605", "'more'")


def test_managers_on_our_queryset_pass_even_if_they_need_a_tenant():
    class OfTenant(WorkflowManager):
        get_queryset = mock.Mock(side_effect=LookupError("no tenant"))

    class Own(WorkflowQuerySet):
        pass

    assert declare(a=go(), objects=Own.as_manager(), mine=OfTenant()).check() == []


@pytest.mark.parametrize(
    "change",
    [{"a": go()}, {"a": lambda self, ctx: None}, {"a": go(goto=["b"]), "b": End()}],
    ids=["new step", "plain override", "new state"],
)
def test_a_proxy_may_not_change_what_workers_run(change):
    parent = declare(a=go())
    proxy = declare("Proxy", bases=(parent,), Meta=meta(proxy=True), done=parent.done, **change)
    assert_reports(proxy.check(), "E607", "checks.Proxy", "'a'", "checks.Thing")


def test_a_proxy_does_not_repeat_its_parents_messages():
    parent = declare(a=go("dnoe"))
    assert declare("Proxy", bases=(parent,), Meta=meta(proxy=True), done=parent.done).check() == []


def test_a_plain_override_of_a_transition_is_warned_of():
    parent = declare(a=Wait(), leave=transition("a", "done")(lambda self: None))
    child = declare("Child", bases=(parent,), leave=lambda self: None)
    assert_reports(child.check(), "W406", "'leave'", "@transition")
