"""Facts about django-fsm that the engine relies on. An upgrade that changes one fails here."""

from importlib.metadata import packages_distributions
from types import SimpleNamespace

import django_fsm
import pytest
from django.contrib.auth.models import AnonymousUser
from django.db import models
from django.test.utils import isolate_apps
from django_fsm.exceptions import InvalidTransition, TransitionConditionsUnmet
from django_fsm.signals import post_transition


@pytest.fixture
def door():
    with isolate_apps("tests.support"):

        class Door(models.Model):
            state = django_fsm.FSMField(default="shut")
            lock = django_fsm.FSMField(default="on", protected=True)

            class Meta:
                app_label = "support"

            @django_fsm.transition("state", "shut", "open", permission="support.open_door")
            def open(self): ...

            @django_fsm.transition("state", "+", "shut")
            def shut(self): ...

            @django_fsm.transition("state", "*", "open", on_error="jammed")
            def force(self):
                raise OSError

            @django_fsm.transition("state", "*", django_fsm.RETURN_VALUE("ajar"))
            def nudge(self, to):
                return to

            @django_fsm.transition("state", "*", django_fsm.GET_STATE(lambda door: door.chosen))
            def choose(self):
                self.chosen = "open"

            @django_fsm.transition("state", "*")
            def knock(self): ...

        yield Door()


def test_django_fsm_comes_from_the_continuation_alone():
    assert set(packages_distributions()["django_fsm"]) == {"django-fsm-2"}


def test_a_transition_neither_saves_nor_checks_its_permission(door):
    door.open()  # This test has no database, so a query would raise.
    assert (door.state, door.pk) == ("open", None)


def test_a_transition_with_no_permission_is_offered_to_anyone(door):
    offered = {one.name for one in door.get_available_user_state_transitions(AnonymousUser())}
    assert offered == {"force", "nudge", "choose", "knock"}


def test_plus_means_every_state_but_the_target(door):
    assert not django_fsm.can_proceed(door.shut)
    door.state = "anything"
    assert django_fsm.can_proceed(door.shut)


def test_on_error_fires_on_the_first_exception(door):
    with pytest.raises(OSError):
        door.force()
    assert door.state == "jammed"


def test_a_computed_target_is_chosen_after_the_method_and_no_target_stays(door):
    door.choose()
    assert door.state == "open"
    door.nudge("ajar")
    door.knock()
    assert door.state == "ajar"
    with pytest.raises(django_fsm.InvalidResultState):
        door.nudge("elsewhere")


def test_post_transition_names_the_method_and_both_states(door):
    heard = {}

    def listen(**sent):
        heard.update(sent)

    post_transition.connect(listen, type(door))
    door.open()
    assert (heard["name"], heard["source"], heard["target"]) == ("open", "shut", "open")


def test_refusals_are_transition_not_allowed():
    assert issubclass(InvalidTransition, django_fsm.TransitionNotAllowed)
    assert issubclass(TransitionConditionsUnmet, django_fsm.TransitionNotAllowed)


def test_a_methods_transitions_can_be_read_from_it(door):
    meta = type(door).open._django_fsm
    declared = meta.transitions["shut"]
    assert (meta.field.name, declared.source, declared.target) == ("state", "shut", "open")
    assert declared.has_perm(door, SimpleNamespace(has_perm=lambda *asked: True))


def test_a_transition_added_after_the_class_is_prepared_must_be_collected_again(door):
    model = type(door)

    def paint(self): ...

    def names():
        return {one.name for one in door.get_all_state_transitions()}

    model.paint = django_fsm.transition("state", "*", "painted")(paint)
    assert "paint" not in names()
    model._meta.get_field("state")._collect_transitions(sender=model)
    assert "paint" in names()


def test_the_state_lives_in_the_instances_dict_past_any_protection(door):
    with pytest.raises(AttributeError):
        door.lock = "off"
    del vars(door)["lock"]
    door.lock = "off"
    assert vars(door)["lock"] == "off"


def test_the_field_is_short_and_has_no_index_unless_told():
    field = django_fsm.FSMField()
    assert (field.max_length, field.db_index) == (50, False)
