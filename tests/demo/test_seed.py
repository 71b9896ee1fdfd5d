from collections import Counter

from django.core.management import call_command

from project.shop.models import Order
from workflows.models import Failure
from workflows.testing import advance


def test_running_the_seed_fills_the_inbox_with_every_kind_of_failure_it_promises(db):
    call_command("seed")
    advance(30)

    statuses = {order.workflow.status for order in Order.objects.all()}
    assert statuses == {"completed", "retrying", "waiting", "failed", "unsuccessful"}
    kinds = set(Failure.objects.values_list("kind", flat=True))
    assert kinds == {"review", "timer", "compensation", "unapplied"}

    orders = [order.workflow.failure for order in Order.objects.failed()]
    assert len({failure.message for failure in orders}) == len(orders)
    groups = Counter(
        (failure.exception.rpartition(".")[2], failure.fingerprint) for failure in orders
    )
    assert sorted((name, count) for (name, _), count in groups.items()) == [
        ("AddressRejected", 2),
        ("CardDeclined", 4),
        ("ReadTimeout", 3),
        ("Unavailable", 12),
    ]
    assert all(one.outcome_unknown for one in orders if one.exception.endswith("ReadTimeout"))
