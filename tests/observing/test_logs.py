import json
import logging

import pytest

from tests.apps.core import script
from tests.apps.depot.helpers import failed_hampers, hampers
from workflows import Fail
from workflows.testing import advance, drain

pytestmark = pytest.mark.django_db


def logged(caplog, level):
    return [one for one in caplog.records if (one.name, one.levelno) == ("workflows", level)]


def test_each_attempt_and_the_failure_are_logged_with_fields_and_the_exception(caplog):
    caplog.set_level(logging.DEBUG, "workflows")
    errors = [TimeoutError("after 5 s"), TimeoutError("after 100%s")]
    script.plan("book_courier", *errors)
    [hamper] = hampers(1)
    advance(60)
    [first], [last], [failure] = (logged(caplog, level) for level in (20, 30, 40))
    assert [one.exc_info[1] for one in (first, last, failure)] == [*errors, errors[1]]
    assert (first.attempt, first.will_retry, last.attempt, last.will_retry) == (1, True, 2, False)
    assert (failure.workflow, failure.record) == ("depot.Hamper", str(hamper.pk))
    assert (failure.step, failure.exception) == ("book_courier", "builtins.TimeoutError")
    assert failure.outcome_unknown
    assert failure.getMessage().endswith("needs an operator at 'book_courier': after 100%s")
    assert [one.target for one in logged(caplog, logging.DEBUG)] == ["book_courier", "failed"]
    assert json.dumps([one.args for one in caplog.records])


def test_failures_of_one_kind_share_their_template_and_fingerprint(caplog):
    failed_hampers(1, KeyError("order 17"))
    failed_hampers(1, KeyError("order 18"))
    script.plan("weigh", Fail("too heavy"))
    hampers(1)
    drain()
    one, two, other = logged(caplog, logging.ERROR)
    assert (one.msg, one.fingerprint) == (two.msg, two.fingerprint)
    assert (other.fingerprint != one.fingerprint, other.exc_info) == (True, None)
