"""How the engine's tables name a record: by its workflow's label and its primary key as text."""

from typing import Any, TypeVar

from django.db import connections, models, router

from workflows.definition import registry
from workflows.definition.graph import Graph

M = TypeVar("M", bound=models.Model)


def record_key(model: Any, pk: Any, db: str) -> str:
    """The text that the database's own cast of the primary key gives, so SQL can join on it."""
    if type(pk) is int:
        return str(pk)
    return str(model._meta.pk.get_db_prep_value(pk, connections[db]))


def all_rows(model: type[M], db: str) -> models.QuerySet[M]:
    """Every row of the model on that database, whatever its managers and the routers say."""
    return models.QuerySet(model, using=db)


def database_of(record: models.Model) -> str:
    """Where the record is written, which is not where it was read if that was a replica."""
    return router.db_for_write(type(record), instance=record)


def graph_of(record: Any, db: str) -> Graph:
    """The graph that runs this row: a multi-table child's, where the row has such a child."""
    return graph_at(type(record), record.pk, db)


def graph_at(model: Any, pk: Any, db: str) -> Graph:
    own: Graph = model._workflow_graph
    for graph in registry.family(model):
        if graph.label == own.label:
            break
        if all_rows(graph.model, db).filter(pk=pk).exists():
            return graph
    return own


class AboutRecord(models.Model):
    """A row that belongs to one record."""

    model = models.TextField()
    record = models.TextField()

    class Meta:
        abstract = True
