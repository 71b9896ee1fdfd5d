"""The abstract model that users inherit from."""

from collections.abc import Callable, Mapping
from functools import partial, wraps
from typing import Any, ClassVar, Self

from django.core.checks import CheckMessage
from django.core.exceptions import FieldDoesNotExist
from django.db import connections, models
from django.db.models.signals import class_prepared, post_delete
from django.dispatch import receiver
from django.utils.translation import gettext_lazy as _
from django_fsm import FSMFieldMixin
from django_fsm.signals import post_transition

from workflows.definition import fsm, registry
from workflows.definition.compiler import compile_graph
from workflows.definition.declarations import Step, Transition
from workflows.definition.graph import Graph, Via
from workflows.exceptions import StaleRecord, WorkflowError
from workflows.models import seam, snapshot
from workflows.models.fields import StateField
from workflows.models.handle import Handle
from workflows.models.identity import database_of
from workflows.models.queryset import WorkflowManager

# `workflows.checks`, which is a layer above, puts itself here.
model_checks: list[Callable[[Graph], list[CheckMessage]]] = []


class Workflow(models.Model):
    """A model whose rows are runs. Declare its states in the class body."""

    # No default names a state, so that changing the first step needs no migration.
    state = StateField(
        _("state"),
        max_length=100,
        db_index=True,
        blank=True,
        editable=False,
        default="",
        db_default="",
    )
    # 0 until the run starts; rises with each move.
    state_version = models.IntegerField(_("state version"), editable=False, default=0, db_default=0)
    state_entered_at = models.DateTimeField(_("in state since"), null=True, editable=False)

    objects = WorkflowManager()

    # The name of the `FSMField` that holds the state.
    state_field: ClassVar[str] = "state"

    _workflow_graph: ClassVar[Graph]
    _workflow_moves: ClassVar[Mapping[str, Callable[..., Any]]]
    _workflow_stored: Mapping[str, Any] = {}
    _workflow_unconfirmed: Any = None
    # While the engine has this copy: its lock, and the handler or transition that is running.
    _workflow_hold: Any = None
    _workflow_running: str | None = None
    # The hand-written django-fsm transition that last changed this copy's state.
    _workflow_plain: str = ""
    _workflow_raw: bool = False

    class Meta:
        abstract = True

    def __init_subclass__(cls, **kwargs: Any) -> None:
        # Django sets this on whatever is called `save` or `delete`, and a step is frozen.
        for member in vars(cls).values():
            if isinstance(member, Step):
                vars(member)["alters_data"] = True
        super().__init_subclass__(**kwargs)
        owners = [base for base in cls.__mro__ if "state" in vars(base)]
        if cls.state_field != "state" and owners == [Workflow]:
            cls.state = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if not args and self.__dict__.get(self.state_field) in ("", None):
            self.__dict__[self.state_field] = self._workflow_graph.initial

    @property
    def workflow(self) -> Handle:
        return Handle(self)

    def should_start(self) -> bool:
        """Whether creating this record starts its run. Override it to roll out gradually."""
        return True

    def retry(
        self,
        *,
        by: Any = None,
        reason: str = "",
        expected_version: int | None = None,
        replay: bool = True,
        fresh: bool = False,
    ) -> None:
        """Takes up what failed. `replay=False` drops a journaled result; `fresh` also its key."""
        seam.operations().retry(
            self,
            by=by,
            reason=reason,
            expected_version=expected_version,
            replay=replay,
            fresh=fresh,
        )

    def abandon(
        self,
        *,
        by: Any = None,
        reason: str = "",
        expected_version: int | None = None,
        compensate: bool = True,
    ) -> None:
        """Ends the run, and undoes its steps unless told not to."""
        seam.operations().abandon(
            self, by=by, reason=reason, expected_version=expected_version, compensate=compensate
        )

    def _call_transition(self, declared: Transition, args: Any, kwargs: Any) -> Any:
        return seam.operations().transition(self, declared, args, kwargs)

    @classmethod
    def check(cls, **kwargs: Any) -> list[CheckMessage]:
        found = super().check(**kwargs)
        if cls._meta.abstract or cls._meta.swapped:
            return found
        return [*found, *(one for check in model_checks for one in check(cls._workflow_graph))]

    @classmethod
    def from_db(cls, db: str | None, field_names: Any, values: Any, **kwargs: Any) -> Self:
        record = super().from_db(db, field_names, values, **kwargs)
        record._workflow_stored = snapshot.take(field_names, values)
        return record

    def refresh_from_db(self, using: Any = None, fields: Any = None, *args: Any, **kw: Any) -> None:
        names = None if fields is None else set(fields)
        snapshot.stored(self)
        source = args[0] if args else kw.get("from_queryset")
        # A queryset that defers a field leaves an edit of it on the copy.
        narrow = source is not None and source.query.deferred_loading[0]
        edits = snapshot.edits(self) if narrow else {}
        if self._meta.get_field(self.state_field).protected:  # type: ignore[union-attr]
            self._refresh_past_protection(using, names, *args, **kw)
        else:
            super().refresh_from_db(using, names, *args, **kw)
        if names is None:
            self._workflow_unconfirmed = None
        reloaded = {
            field.attname: self.__dict__[field.attname]
            for field in self._meta.concrete_fields
            if field.attname in self.__dict__
            and (names is None or field.name in names or field.attname in names)
            and not (field.attname in edits and edits[field.attname] is vars(self)[field.attname])
        }
        snapshot.update(self, reloaded)

    def _refresh_past_protection(self, using: Any, names: Any, *args: Any, **kw: Any) -> None:
        """django-fsm lets a `protected` field be set only while the copy has no value for it."""
        if names is None:
            names = {f.attname for f in self._meta.concrete_fields if f.attname in self.__dict__}
            self._state.fields_cache = {}
            self.__dict__.pop("_prefetched_objects_cache", None)
        field, values = self.state_field, self.__dict__
        removed = {field: values.pop(field)} if field in names and field in values else {}
        try:
            super().refresh_from_db(using, names, *args, **kw)
        except BaseException:
            values.update(removed)
            raise

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        state.pop("_workflow_hold", None)
        state.pop("_workflow_running", None)
        return state

    def delete(self, using: Any = None, keep_parents: bool = False) -> tuple[int, dict[str, int]]:
        parent = self._meta.get_field("state_version").model
        if keep_parents and parent is not self._meta.concrete_model and self.state_version:
            raise WorkflowError(
                f"{self._meta.label} {self.pk} has started its run, which would be deleted from "
                f"under the {parent._meta.label} that is kept. Delete it without keep_parents."
            )
        return super().delete(using=using, keep_parents=keep_parents)

    def save_base(self, *args: Any, **kwargs: Any) -> None:
        try:
            super().save_base(*args, **kwargs)
        except StaleRecord:
            # Django has marked the caller's transaction as broken, though nothing was written.
            if not self._meta.concrete_model._meta.parents:  # type: ignore[union-attr]
                connections[kwargs.get("using") or database_of(self)].needs_rollback = False
            raise

    # Beneath `save()`, so that overrides, `auto_now` and signals have all had their say.

    def _save_table(self, raw: bool = False, *args: Any, **kwargs: Any) -> Any:
        if not raw:
            return super()._save_table(raw, *args, **kwargs)  # type: ignore[misc]
        # `loaddata` stores a row exactly as it was dumped, and starts nothing.
        self._workflow_raw = True
        try:
            return super()._save_table(raw, *args, **kwargs)  # type: ignore[misc]
        finally:
            del self._workflow_raw

    def _do_insert(self, manager: Any, using: str, fields: Any, returning: Any, raw: bool) -> Any:
        insert = partial(super()._do_insert, manager, using, fields, returning, raw)  # type: ignore[misc]
        if raw:
            return insert()
        return seam.operations().insert_row(self, manager.model, using, returning, insert)

    def _do_update(  # type: ignore[override]
        self, table: Any, using: str, pk: Any, values: Any, update_fields: Any, *rest: Any
    ) -> Any:
        def update(values: Any) -> Any:
            return super(Workflow, self)._do_update(table, using, pk, values, update_fields, *rest)

        if self._workflow_raw:
            return update(values)
        # From Django 6.0 on, the last argument lists the columns to return.
        returning = rest[1] if len(rest) > 1 else ()
        return seam.operations().update_row(
            self, table.model, using, pk, values, update_fields, returning, update
        )


@receiver(class_prepared)
def _prepare(sender: type[models.Model], **kwargs: Any) -> None:
    if not issubclass(sender, Workflow):
        return
    graph = sender._workflow_graph = compile_graph(sender)
    registry.forget()
    post_delete.connect(_forget, sender)
    _keep_snapshots(sender)
    try:
        field = sender._meta.get_field(sender.state_field)
    except FieldDoesNotExist:
        return  # A system check reports it.
    if isinstance(field, FSMFieldMixin):
        sender._workflow_moves = fsm.install(graph)
        # django-fsm's own receiver may have run before this one.
        field._collect_transitions(sender=sender)
    if any(edge.via is Via.PLAIN for edge in graph.edges):
        post_transition.connect(_note_plain_transition, sender)


def _keep_snapshots(model: Any) -> None:
    """An override of `from_db` need not call `super()`. The one in Django's manual does not."""
    build = model.from_db.__func__
    if build is vars(Workflow)["from_db"].__func__:
        return

    @wraps(build)
    def from_db(cls: Any, db: Any, field_names: Any, values: Any, **kwargs: Any) -> Any:
        record = build(cls, db, field_names, values, **kwargs)
        if not record._workflow_stored:
            record._workflow_stored = snapshot.take(field_names, values)
        return record

    model.from_db = classmethod(from_db)  # type: ignore[arg-type]


def _forget(instance: Workflow, using: str, **kwargs: Any) -> None:
    seam.operations().forget(instance, using)


def _note_plain_transition(instance: Workflow, name: str, **kwargs: Any) -> None:
    if instance._workflow_hold is None:
        instance._workflow_plain = name
