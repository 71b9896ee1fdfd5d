"""What one user may see on one admin site: the rows that its `ModelAdmin`s give them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

from django.contrib.admin.utils import quote
from django.db import router
from django.db.models import Case, Exists, OuterRef, Q, QuerySet, When
from django.urls import reverse
from django.utils.text import capfirst

from workflows.definition import registry
from workflows.definition.fsm import permission_name
from workflows.models import Failure, Workflow, lookups
from workflows.models.identity import all_rows, record_key
from workflows.models.queryset import labels, record_pk
from workflows.operations.selection import Selection

# A record: its database, its workflow's label and its key.
Address = tuple[str, str, str]


class Link(NamedTuple):
    text: str
    url: str = ""


@dataclass(frozen=True)
class Window:
    """The records that one `ModelAdmin` shows."""

    admin: Any
    records: Any
    labels: Sequence[str]

    @property
    def db(self) -> str:
        return str(self.records.db)

    @property
    def limited(self) -> bool:
        return bool(self.records.query.where)

    @property
    def narrowed(self) -> bool:
        """Whether it hides rows that the default manager gives, as it does for a tenant."""
        usual = self.admin.model._meta.concrete_model._default_manager.all()
        return self.limited and bool(self.records.query.where != usual.query.where)

    def model_for(self, label: str) -> Any:
        """The model whose code and permissions apply: the admin's, unless the row is an heir's."""
        model = self.admin.model
        return model if model._workflow_graph.label == label else registry.graphs()[label].model


@dataclass(frozen=True)
class Scope:
    windows: Sequence[Window]

    @classmethod
    def of(cls, site: Any, request: Any) -> "Scope":
        known: dict[str, Scope] = vars(request).setdefault("_workflows_scopes", {})
        if site.name not in known:
            admins = site._registry.values() if site.has_permission(request) else ()
            windows = [
                window(admin, admin.get_queryset(request))
                for admin in admins
                if issubclass(admin.model, Workflow)
                and admin.has_view_or_change_permission(request)
            ]
            # A record is shown by the admin that is closest to its own model.
            windows.sort(key=lambda one: (len(one.labels), one.admin.opts.proxy))
            known[site.name] = cls([one for one in windows if one.db in registry.databases()])
        return known[site.name]

    @property
    def databases(self) -> list[str]:
        return sorted({one.db for one in self.windows})

    def through(self, db: str, label: str) -> list[Window]:
        return [one for one in self.windows if one.db == db and label in one.labels]

    def sees_all(self, db: str, label: str) -> bool:
        return any(not one.limited for one in self.through(db, label))

    def permitted(self, user: Any, permission: str) -> Self:
        """The part in which the user may "retry" or "abandon"."""

        def allowed(one: Window) -> list[str]:
            names = (
                (label, permission_name(one.model_for(label), permission)) for label in one.labels
            )
            return [label for label, name in names if user.has_perm(name)]

        narrowed = (replace(one, labels=allowed(one)) for one in self.windows)
        return replace(self, windows=[one for one in narrowed if one.labels])

    def failures(self, selection: Selection | None = None) -> list[QuerySet[Failure]]:
        """A queryset for each database."""
        return [self.restrict((selection or Selection()).failures(db)) for db in self.databases]

    def restrict(self, rows: Any) -> Any:
        """Those of these rows, of one of the engine's tables, whose records are in the scope."""
        here = [one for one in self.windows if one.db == rows.db]
        whole = {label for one in here if not one.limited for label in one.labels}
        visible = Q(model__in=sorted(whole))
        for one in here:
            if others := [label for label in one.labels if label not in whole]:
                # The CASE keeps another workflow's key, of another type, from being cast.
                key = Case(When(model__in=others, then=record_pk(one.admin.model)))
                name = f"key_{len(rows.query.annotations)}"
                rows = rows.alias(**{name: key})
                visible |= Q(model__in=others) & lookups.found(
                    one.records.filter(pk=OuterRef(name))
                )
        return rows.filter(visible)

    def links(self, addresses: Iterable[Address]) -> dict[Address, Link]:
        """The name and page of each of these records that is in the scope."""
        wanted: dict[tuple[str, str], set[str]] = defaultdict(set)
        for db, label, key in addresses:
            wanted[db, label].add(key)
        found = {}
        for (db, label), keys in wanted.items():
            for one in self.through(db, label):
                for record in _named(one, keys):
                    key = record_key(record, record.pk, db)
                    keys.discard(key)
                    found[db, label, key] = Link(str(record), record_url(one.admin, record.pk))
        return found


def window(admin: Any, records: Any) -> Window:
    """It reads where the engine writes, as a replica may lag."""
    db = records._db or router.db_for_write(admin.model)
    return Window(admin, records.using(db).order_by(), labels(admin.model))


def _named(one: Window, keys: set[str]) -> Any:
    """As the changelist would load them, whose joins `__str__` may rely on."""
    records = one.records.filter(pk__in=list(keys))
    related = one.admin.list_select_related
    if related and not records.query.select_related:
        fields = one.admin.opts.concrete_fields
        every = [field.name for field in fields if field.is_relation and not field.null]
        return records.select_related(*(every if related is True else related))
    return records


def workflow_name(label: str) -> str:
    graph = registry.graphs().get(label)
    return str(capfirst(graph.model._meta.verbose_name)) if graph else label


def model_url(admin: Any, page: str, *args: Any) -> str:
    name = f"admin:{admin.opts.app_label}_{admin.opts.model_name}_{page}"
    return reverse(name, args=args, current_app=admin.admin_site.name)


def record_url(admin: Any, pk: Any) -> str:
    return model_url(admin, "change", quote(str(pk)))


def _hides_some(scope: Scope, db: str, label: str) -> bool:
    failures = all_rows(Failure, db).filter(model=label)
    # In one statement, so that a failure that opens meanwhile is not taken for a hidden one.
    return failures.filter(~Exists(scope.restrict(failures).filter(pk=OuterRef("pk")))).exists()


def unseen(scope: Scope) -> list[str]:
    """The workflows that have failures which no admin of the site could show."""
    found = []
    for db in registry.databases():
        failures = all_rows(Failure, db).order_by("model").values_list("model", flat=True)
        label: str | None = ""
        while label := failures.filter(model__gt=label).first():
            if not scope.sees_all(db, label) and _hides_some(scope, db, label):
                found.append(label if len(registry.databases()) == 1 else f"{label} ({db})")
    return found
