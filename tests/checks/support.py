from workflows import End, step
from workflows.models import Workflow


def handler(self, ctx): ...


def go(next="done", **options):
    return step(next, **options)(lambda self, ctx: None)


def declare(label="Thing", /, bases=(Workflow,), **members):
    """A workflow with these members, and then the end `done`."""
    members.setdefault("done", End())
    return type(label, bases, {"__module__": "tests.checks.models", **members})


def codes(found):
    return [one.id.removeprefix("workflows.") for one in found]


def assert_reports(found, code, *words):
    """There is this one message, it has a hint, and its text has all of these words."""
    assert codes(found) == [code], [str(one) for one in found]
    assert found[0].hint
    for word in words:
        assert word in str(found[0])
