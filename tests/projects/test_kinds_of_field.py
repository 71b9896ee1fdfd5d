"""What a handler sets is stored as `save()` would store it, straight or by way of the journal."""

import uuid
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal

import pytest
from django.core.files.base import ContentFile

from tests.apps.variety.models import Dock, Sampler, Stage, sample_values
from tests.support.runs import fresh
from workflows.testing import drain

pytestmark = [
    pytest.mark.django_db,
    pytest.mark.parametrize("state", ["by_step", "by_connector"]),
]


@pytest.fixture
def run(state, monkeypatch):
    def set_in_handler(values, **initial):
        monkeypatch.setattr(Sampler, "to_set", values)
        monkeypatch.setattr(Sampler, "seen", {})
        record = Sampler.objects.create(state=state, **initial)
        drain(raise_errors=True)
        assert record.workflow.status == "completed"
        return fresh(record)

    return set_in_handler


def values_of(record, names):
    return {name: getattr(record, name) for name in names}


@pytest.mark.parametrize("aware", [True, False], ids=["USE_TZ", "naive"])
def test_a_value_of_every_kind_is_stored_exactly(run, settings, aware):
    settings.USE_TZ = aware
    values = {**sample_values(), "dock": Dock.objects.create()}
    record = run(values)
    assert values_of(record, values) == values
    assert (record.seven, record.doubled) == (7, -65536)
    assert Sampler.seen == {**values, "doubled": -65536}


def test_every_field_can_be_emptied(run):
    values = {**sample_values(), "dock": Dock.objects.create()}
    record = run(dict.fromkeys(values), **values)
    assert not record.file
    assert set(values_of(record, values.keys() - {"file"}).values()) == {None}


LOOSE = [
    {"big": "12", "flag": 1, "char": 5, "real": "1.5", "token": uuid.UUID(int=9).hex, "small": 2.0},
    {"day": "2030-01-02", "moment": "2030-01-02T03:04:05+02:00", "clock": "03:04", "amount": 0.1},
    {"day": datetime(2030, 1, 2, 23, tzinfo=UTC), "amount": "1.23456", "char": Stage.LIVE},
    {"moment": datetime(2030, 1, 2, tzinfo=timezone(timedelta(hours=-11))), "real": float("inf")},
    {"binary": bytearray(b"ab"), "json": "text", "address": "::ffff:10.0.0.1", "real": 3},
    {"binary": memoryview(b"ab"), "json": (1, 2), "encoded": {"on": date(2030, 1, 2)}},
    {"binary": b"", "json": {1: False}, "encoded": Decimal("1.10"), "span": timedelta(0)},
    {"json": {"unusable": 1, "because": 2}, "address": "", "text": "\U0001f600\n\t"},
]


@pytest.mark.parametrize("values", LOOSE)
def test_a_loosely_typed_value_is_stored_as_save_would_store_it(run, values):
    control = fresh(Sampler.objects.create(state="done", **values))
    assert values_of(run(values), values) == values_of(control, values)


def test_an_uploaded_file_is_written_once(run, settings, tmp_path):
    settings.MEDIA_ROOT = tmp_path
    record = run({"file": ContentFile(b"label", name="label.txt")})
    assert [file.name for file in tmp_path.iterdir()] == [record.file.name] == ["label.txt"]
    assert (tmp_path / "label.txt").read_bytes() == b"label"
