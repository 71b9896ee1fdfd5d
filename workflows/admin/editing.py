"""Keeps a change form from undoing what happened while it was open."""

from typing import Any

from django import forms
from django.utils.translation import gettext as _

from workflows.models.identity import all_rows, database_of

VERSION = "_version"
# The id of the newest history entry when the page was opened.
SEEN = "_seen"


class EditsOnly(forms.ModelForm):  # type: ignore[type-arg]
    """Each field comes back with the value that was shown. Unless edited, it keeps the stored one.

    The version alone would not do: polls, timers and other people set fields without a move.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        record = self.instance
        if record.state_field in self.fields:
            self.fields[record.state_field].disabled = True
        stored = (*record._meta.concrete_fields, *record._meta.many_to_many)
        self._stored = {
            field.name: field
            for field in stored
            if field.name in self.fields and not field.primary_key and not record._state.adding
        }
        self.data: Any = self.data.copy()
        for name in self._stored:
            if _can_show_initial(self.fields[name]):
                self.fields[name].show_hidden_initial = not self.is_bound or self._came_back(name)

    def _came_back(self, name: str) -> bool:
        shown = self.add_initial_prefix(name)
        is_list = isinstance(self.fields[name].hidden_widget(), forms.MultipleHiddenInput)
        if is_list and VERSION in self.data:
            self.data.setlistdefault(shown)  # A browser sends nothing for an empty list.
        return shown in self.data or f"{shown}_0" in self.data

    def clean(self) -> Any:
        record = self.instance
        if VERSION in self.data and not record._state.adding:
            row = all_rows(type(record), database_of(record)).filter(pk=record.pk)
            locked = row.select_for_update(no_key=True).order_by("pk")
            if str(locked.values_list("state_version", flat=True).first()) != self.data[VERSION]:
                text = _("Nothing was saved. Your edits are still below: save again if they apply.")
                self.add_error(None, f"{moved_on(record)} {text}")
        for name, field in self._stored.items():
            unedited = name in self.cleaned_data and name not in self.changed_data
            if unedited and not isinstance(self.fields[name], forms.FileField):
                value = getattr(record, name, None)
                self.cleaned_data[name] = value.all() if value and field.many_to_many else value
        return super().clean()


def guarded(form: Any) -> Any:
    """The project's own form class, beneath ours."""

    class Meta(getattr(form, "Meta", object)):  # type: ignore[misc]
        pass

    made = type(form)(form.__name__, (EditsOnly, form), {"Meta": Meta})
    # The admin may have changed the class's fields since it was made.
    made.base_fields = form.base_fields
    return made


def _can_show_initial(field: forms.Field) -> bool:
    if isinstance(field, forms.MultiValueField):
        return isinstance(field, forms.SplitDateTimeField)
    secret = isinstance(field.widget, forms.PasswordInput)
    return not (secret or field.disabled or isinstance(field, forms.FileField))


def moved_on(record: Any) -> str:
    """Tells an operator who got there first."""
    last = record.workflow.history.last()
    state = last.to_state if last else record.workflow.state
    text = _("“%(record)s” has moved since you opened the page, and is now in “%(state)s”.")
    text %= {"record": record, "state": state}
    manual = record.workflow.history.exclude(actor_name="").last()
    if manual:
        who = {"action": manual.transition, "name": manual.actor_name}
        text += " " + _("The last to act on it was %(name)s (%(action)s).") % who
    return text
