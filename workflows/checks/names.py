"""The names of states and transitions."""

import ast
import inspect
import textwrap
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from django.core.checks import CheckMessage

from workflows.checks.reporting import listed, problem
from workflows.definition.compiler import members_of
from workflows.definition.declarations import End, Review, State
from workflows.definition.graph import ABANDONED, FAILED, Graph, Via
from workflows.models.workflow import Workflow

_DECLARATIONS = {"step", "connector", "transition", "Wait", "Review", "End"}
_RENAME = "Rename it. A state can keep its stored name with name=."


def check_names(graph: Graph) -> Iterator[CheckMessage]:
    yield from _states(graph)
    yield from _state_names(graph)
    yield from _attributes(graph)
    yield from _written_twice(graph)


def _states(graph: Graph) -> Iterator[CheckMessage]:
    for name, member in members_of(graph.model).items():
        if isinstance(member, type) and issubclass(member, State):
            message = f"{name!r} is the class {member.__name__}, not a state."
            yield problem("E101", graph, message, f"Write {name} = {member.__name__}().")
    # A multi-table parent may leave the states to its children.
    if not graph.declared and not graph.model.__subclasses__():
        hint = "Add a @step, a @connector or a Wait(), or make the model abstract."
        yield problem("E101", graph, "It declares no states.", hint)
    initial = [name for _attribute, name, state in graph.declared if state.initial]
    if len(initial) > 1:
        message = f"More than one state is initial: {listed(initial)}."
        yield problem("E102", graph, message, "Keep initial=True on one of them.")


def _state_names(graph: Graph) -> Iterator[CheckMessage]:
    attributes = defaultdict(list)
    for attribute, name, _state in graph.declared:
        attributes[name].append(attribute)
    for name, declaring in attributes.items():
        if len(declaring) > 1:
            message = f"The state {name!r} is declared more than once, by {listed(declaring)}."
            yield problem("E103", graph, message, "Give each its own name=.")
        if "/" in name or name in ("*", "+") or not name.isprintable():
            hint = "Choose a name= that is not '*' or '+' and has no '/' or control character."
            yield problem("E104", graph, f"{name!r} cannot be the name of a state.", hint)
    for name, kind in ((FAILED, Review), (ABANDONED, End)):
        if not isinstance(graph.states[name], kind):
            message = f"The state {name!r} is built in, and must be a {kind.__name__}()."
            hint = f"Rename yours, or write {name} = {kind.__name__}(...)."
            yield problem("E105", graph, message, hint)


def _attributes(graph: Graph) -> Iterator[CheckMessage]:
    fields = _field_attributes(graph.model)
    ours = {*dir(Workflow), "objects", "DoesNotExist", "MultipleObjectsReturned"}
    if graph.state_field != "state":
        ours.discard("state")
    declared = {attribute: "state" for attribute, _name, _state in graph.declared}
    declared |= dict.fromkeys(graph.transitions, "transition")
    for name, what in declared.items():
        if name in fields:
            message = f"The {what} {name!r} hides the field of that name."
            yield problem("E106", graph, message, _RENAME)
        elif name in ours:
            yield problem("E107", graph, f"The {what} {name!r} hides Workflow.{name}.", _RENAME)
    plain = {edge.name for edge in graph.edges if edge.via is Via.PLAIN}
    for name in ("workflow", "retry", "abandon", "should_start", "state_field"):
        if name in fields or name in plain:
            what = "field" if name in fields else "django-fsm transition"
            hint = "Rename it." + " A field can keep its column with db_column=." * (name in fields)
            yield problem("E107", graph, f"The {what} {name!r} hides Workflow.{name}.", hint)


def _field_attributes(model: Any) -> set[str]:
    """With those of abstract bases, which Django drops silently when a name is taken."""
    names = {one.get_accessor_name() for one in model._meta.related_objects}
    for base in model.__mro__:
        if meta := vars(base).get("_meta"):
            for field in (*meta.local_fields, *meta.local_many_to_many, *meta.private_fields):
                if not _was_removed(model, base, field.name):
                    names |= {field.name, getattr(field, "attname", field.name)}
    return names


def _was_removed(model: Any, base: type, name: str) -> bool:
    heirs = model.__mro__[: model.__mro__.index(base)]
    return any(vars(heir).get(name, ...) is None for heir in heirs)


def _written_twice(graph: Graph) -> Iterator[CheckMessage]:
    """Python keeps only the last of two definitions in a class body, so read the source."""
    for base in graph.model.__mro__:
        if base is Workflow or not issubclass(base, Workflow):
            continue
        for name, definitions in _definitions(base).items():
            if len(definitions) > 1 and any(map(_is_declaration, definitions)):
                message = f"{name!r} is defined twice in {base.__name__}, so the first is lost."
                hint = "Rename one of them. A state can keep its stored name with name=."
                yield problem("E106", graph, message, hint)


def _definitions(cls: type) -> dict[str, list[list[ast.expr]]]:
    """For each name, the value or the decorators of each statement that defines it."""
    try:
        source = ast.parse(textwrap.dedent(inspect.getsource(cls))).body[0]
    except (OSError, TypeError, SyntaxError):
        return {}
    found = defaultdict(list)
    for statement in getattr(source, "body", ()):
        match statement:
            case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name):
                found[name].append(statement.decorator_list)
            case (
                ast.Assign(targets=[ast.Name(id=name)], value=ast.Call() as call)
                | ast.AnnAssign(target=ast.Name(id=name), value=ast.Call() as call)
            ):
                # `charge = step(...)(charge)` loses nothing.
                if not any(getattr(node, "id", "") == name for node in ast.walk(call)):
                    found[name].append([call])
    return found


def _is_declaration(expressions: list[ast.expr]) -> bool:
    called = (ast.unparse(one.func) for one in expressions if isinstance(one, ast.Call))
    return any(name.rpartition(".")[2] in _DECLARATIONS for name in called)
