"""Migration operations for deploys with runs in flight.

Their migration must depend on `("workflows", "0001_initial")`. With `atomic = False` they
commit a batch at a time, and can be run again if they were interrupted.
"""

from typing import Any

from django.db import connections
from django.db.migrations.executor import MigrationExecutor
from django.db.migrations.operations.base import Operation, OperationCategory
from django_fsm import FSMFieldMixin

from workflows.definition import registry
from workflows.exceptions import WorkflowError
from workflows.models import Failure, Pause
from workflows.models.identity import all_rows
from workflows.operations import renaming
from workflows.operations.auditing import Pending
from workflows.operations.relocating import Relocation

__all__ = ["DeleteWorkflow", "MoveRecords", "RenameState", "RenameWorkflow"]


class _DataOperation(Operation):
    category = OperationCategory.PYTHON
    reduces_to_sql = False

    def state_forwards(self, app_label: str, state: Any) -> None:
        pass

    def announce(self, app_label: str, pending: Pending) -> None:
        """Tells `workflows check` what this is going to put right."""
        raise NotImplementedError

    def _apps(self, state: Any) -> Any:
        state.clear_delayed_apps_cache()
        if ("workflows", "job") not in state.models:
            raise WorkflowError(
                f"{type(self).__name__} needs the engine's tables. Add "
                f'("workflows", "0001_initial") to the dependencies of its migration.'
            )
        return state.apps

    def _has_tables(self, apps: Any, db: str) -> bool:
        return self.allow_migrate_model(db, apps.get_model("workflows", "Job"))


def _label(app_label: str, name: str) -> str:
    return (name if "." in name else f"{app_label}.{name}").lower()


class _StateOperation(_DataOperation):
    def __init__(self, model_name: str, old: str, new: str) -> None:
        if not old or not new or old == new:
            raise ValueError(f"{type(self).__name__} takes two different states' names.")
        self.model_name, self.old, self.new = model_name, str(old), str(new)

    def _family(self, apps: Any, app_label: str, db: str) -> tuple[Any, list[str], str] | None:
        """The model, its label with its heirs', and its state field. None on another database."""
        model = apps.get_model(app_label, self.model_name)._meta.concrete_model
        if not self.allow_migrate_model(db, model):
            return None
        heirs = [one for one in apps.get_models() if issubclass(one, model) and not one._meta.proxy]
        return model, [heir._meta.label_lower for heir in heirs], self._state_field(model)

    def _state_field(self, model: Any) -> str:
        """A migration's model has no `state_field`, but it has its fields."""
        found = [field.name for field in model._meta.fields if isinstance(field, FSMFieldMixin)]
        graph = registry.graphs().get(model._meta.label_lower)
        if graph and graph.state_field in found:
            return graph.state_field
        if len(found) != 1:
            raise WorkflowError(f"{model._meta.label} is not a workflow at this migration.")
        return str(found[0])

    def _present_labels(self, app_label: str) -> list[str]:
        graph = registry.graphs().get(_label(app_label, self.model_name))
        return [one.label for one in registry.family(graph.model)] if graph else []


class RenameState(_StateOperation):
    """Runs go on as if the state had always had the new name, with attempts, timers and keys."""

    def describe(self) -> str:
        return f"Rename the state {self.old} of {self.model_name} to {self.new}"

    def announce(self, app_label: str, pending: Pending) -> None:
        for label in self._present_labels(app_label):
            pending.renamed[label, self.old] = self.new

    def database_forwards(self, app_label: str, editor: Any, before: Any, after: Any) -> None:
        self._rename(app_label, editor.connection.alias, before, self.old, self.new)

    def database_backwards(self, app_label: str, editor: Any, before: Any, after: Any) -> None:
        self._rename(app_label, editor.connection.alias, before, self.new, self.old)

    def _rename(self, app_label: str, db: str, state: Any, old: str, new: str) -> None:
        apps = self._apps(state)
        if family := self._family(apps, app_label, db):
            renaming.StateRenaming(apps, db, *family, old, new).run()


class MoveRecords(_StateOperation):
    """Each record leaves `old` and enters `new` by a move of its own, which history shows.

    A move cannot be taken back. With `leave_on_reverse`, unapplying leaves them where they are.
    """

    def __init__(
        self,
        model_name: str,
        old: str,
        new: str,
        *,
        reason: str = "",
        leave_on_reverse: bool = False,
    ) -> None:
        super().__init__(model_name, old, new)
        self.reason = reason
        self.reversible = leave_on_reverse  # type: ignore[misc]

    def describe(self) -> str:
        return f"Move the records of {self.model_name} from {self.old} to {self.new}"

    def announce(self, app_label: str, pending: Pending) -> None:
        pending.vacated.update((label, self.old) for label in self._present_labels(app_label))

    def database_forwards(self, app_label: str, editor: Any, before: Any, after: Any) -> None:
        apps, db = self._apps(before), editor.connection.alias
        family = self._family(apps, app_label, db)
        # Entering a state takes its present declaration, which a new database must not need.
        if not family or not self._finds_work(apps, db, *family):
            return
        for graph in self._graphs(family[1], db):
            Relocation(graph, db, self.old, self.new, self.reason or self.describe()).run()

    def database_backwards(self, app_label: str, editor: Any, before: Any, after: Any) -> None:
        pass

    def _finds_work(self, apps: Any, db: str, model: Any, labels: list[str], field: str) -> bool:
        failures, pauses = (apps.get_model(table._meta.label) for table in (Failure, Pause))
        return (
            all_rows(model, db).filter(**{field: self.old}).exists()
            or all_rows(failures, db).filter(model__in=labels, retry_to=self.old).exists()
            or all_rows(pauses, db).filter(model__in=labels, step=self.old).exists()
        )

    def _graphs(self, labels: list[str], db: str) -> list[Any]:
        if any(migration.app_label == "workflows" for migration in _unapplied(db)):
            raise WorkflowError("Run `manage.py migrate workflows` first, then migrate again.")
        graphs = [registry.graphs().get(label) for label in labels]
        for label, graph in zip(labels, graphs, strict=True):
            if graph is None or self.new not in graph.states:
                raise WorkflowError(
                    f"MoveRecords cannot take records to {self.new!r}, which is not a state of "
                    f"{label} in this code. Correct the name, or migrate with the release that "
                    f"has the state."
                )
        return graphs


class RenameWorkflow(_DataOperation):
    """Put it beside `RenameModel`. For a model that changes its app, give "app.Model"."""

    def __init__(self, old: str, new: str) -> None:
        self.old, self.new = old, new

    def describe(self) -> str:
        return f"Carry the runs of {self.old} over to {self.new}"

    def announce(self, app_label: str, pending: Pending) -> None:
        pending.retired.add(_label(app_label, self.old))

    def database_forwards(self, app_label: str, editor: Any, before: Any, after: Any) -> None:
        self._rename(app_label, editor.connection.alias, before, self.old, self.new)

    def database_backwards(self, app_label: str, editor: Any, before: Any, after: Any) -> None:
        self._rename(app_label, editor.connection.alias, before, self.new, self.old)

    def _rename(self, app_label: str, db: str, state: Any, old: str, new: str) -> None:
        apps = self._apps(state)
        if self._has_tables(apps, db):
            renaming.rename_workflow(apps, db, _label(app_label, old), _label(app_label, new))


class DeleteWorkflow(_DataOperation):
    """Put it beside `DeleteModel`. As with that, unapplying it brings no rows back."""

    def __init__(self, model_name: str) -> None:
        self.model_name = model_name

    def describe(self) -> str:
        return f"Delete the jobs, failures and history of {self.model_name}"

    def announce(self, app_label: str, pending: Pending) -> None:
        pending.retired.add(_label(app_label, self.model_name))

    def database_forwards(self, app_label: str, editor: Any, before: Any, after: Any) -> None:
        apps, db = self._apps(before), editor.connection.alias
        if self._has_tables(apps, db):
            renaming.delete_workflow(apps, db, _label(app_label, self.model_name))

    def database_backwards(self, app_label: str, editor: Any, before: Any, after: Any) -> None:
        pass


def _unapplied(db: str) -> list[Any]:
    executor = MigrationExecutor(connections[db])
    plan = executor.migration_plan(executor.loader.graph.leaf_nodes())
    return [migration for migration, _backwards in plan]


def pending_on(db: str) -> Pending:
    """What the migrations that are not applied to this database will put right."""
    pending = Pending()
    for migration in _unapplied(db):
        for operation in migration.operations:
            if isinstance(operation, _DataOperation):
                operation.announce(migration.app_label, pending)
    return pending
