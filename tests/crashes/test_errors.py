"""Any error can be stored, and no credential is stored with it."""

import threading

import pytest
from django.db import connection
from hypothesis import given
from hypothesis import strategies as st

from tests.apps.core.models import Purchase
from tests.apps.core.script import plan
from workflows import errors
from workflows.errors import MESSAGE_LIMIT, NAME_LIMIT, TRACEBACK_LIMIT, ErrorInfo, capture
from workflows.masking import MASK, mask
from workflows.testing import advance, drain

ANY_TEXT = st.text(st.characters(exclude_categories=()) | st.sampled_from("\0\ud800\n@:/="))


@pytest.fixture(autouse=True)
def _no_log(caplog):
    """A log record carries the raw exception, and xdist cannot send a lone surrogate."""
    caplog.set_level("CRITICAL", logger="workflows")


class Mute(Exception):
    def __str__(self):
        raise SystemExit


class Treacherous(str):
    def __len__(self):
        raise RuntimeError


class Sly(Exception):
    __notes__ = 7

    def __str__(self):
        return Treacherous("sly")


class Nameless(type):
    __module__ = property(lambda cls: 1 / 0)


def circular():
    first, second = ValueError("first"), ValueError("second")
    first.__cause__, second.__cause__ = second, first
    return first


def recursion():
    try:
        return recursion_without_end()
    except RecursionError as error:
        return error


def recursion_without_end():
    return recursion_without_end()


AWKWARD = {
    "NUL": (lambda: ValueError("a\0b"), "a\\x00b"),
    "surrogate": (lambda: ValueError("a\ud800b"), "a\\ud800b"),
    "markup": (lambda: ValueError("<script>'; --%s"), "<script>'; --%s"),
    "10 MB": (lambda: ValueError("start" + "x" * 10**7 + "end"), "[... cut ...]"),
    "unpicklable": (lambda: ValueError(threading.Lock()), "lock"),
    "__str__ raises": (Mute, "<unprintable: SystemExit>"),
    "odd text and notes": (Sly, "sly"),
    "no name": (lambda: Nameless("Odd", (Exception,), {})("odd"), "odd"),
    "blank": (lambda: ValueError(" \n"), "builtins.ValueError"),
    "circular": (circular, "first"),
    "recursion": (recursion, "recursion"),
    "group": (lambda: ExceptionGroup("many", [ValueError("x" * 10**5)] * 1000), "many"),
    "sys.exit": (lambda: SystemExit("goodbye"), "goodbye"),
}


def assert_storable(info):
    limits = {"message": MESSAGE_LIMIT, "traceback": TRACEBACK_LIMIT, "exception": NAME_LIMIT}
    for name, limit in limits.items():
        text = getattr(info, name)
        assert 0 < len(text) <= limit
        assert b"\0" not in text.encode()
    assert len(info.fingerprint) == 16


@pytest.mark.parametrize("handler", ["reserve", "charge"])
@pytest.mark.parametrize("kind", AWKWARD)
def test_an_awkward_error_is_an_ordinary_failure(db, handler, kind):
    make, expected = AWKWARD[kind]
    plan(handler, make(), make(), make())
    purchase = Purchase.objects.create()
    advance(60)
    assert purchase.workflow.status == "failed"
    assert expected in purchase.workflow.error.message
    assert_storable(purchase.workflow.error)


def test_the_error_of_a_step_that_broke_its_transaction_is_stored(db):
    plan("reserve", lambda purchase: connection.cursor().execute("SELECT * FROM no_such_table"))
    purchase = Purchase.objects.create()
    drain()
    assert "no_such_table" in purchase.workflow.error.message
    assert not purchase.reservation_set.exists()


@given(ANY_TEXT, st.integers(1, 5000), ANY_TEXT)
def test_any_text_is_captured_within_the_limits(text, times, note):
    error = ValueError(text * times)
    error.add_note(note)
    error.__context__ = KeyError(note * times)
    assert_storable(capture(error, "step"))


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        ("could not reach postgres://shop:hunter2@db/shop", "hunter2"),
        ("redis://:p@ss:word@cache:6379", "ss:word"),
        ("GET /charge?api_key=abc123&amount=5", "abc123"),
        ("{'Authorization': 'Bearer eyJhbGci.payload'}", "payload"),
        ("(b'authorization', b'Basic c2hvcDpodW50')", "c2hvcDpodW50"),
        ('{"password": "two words", "user": "ann"}', "words"),
        ("connect(password = 'it\\'s, secret')", "secret"),
        ("{'client_secret': b'abc123'}", "abc123"),
        ("X-Api-Key: abc123", "abc123"),
        ("Invalid API Key provided: sk_live_" + "a1" * 8, "a1a1"),
        ("signed with only-for-tests", "only-for-tests"),
        ("Bearer " + "a1" * 10_000, "a1a1"),
    ],
    ids=lambda value: value[:20],
)
def test_credentials_are_masked(text, secret):
    info = capture(ValueError(text), "step")
    assert MASK in info.message
    assert secret not in info.message + info.traceback


@pytest.mark.parametrize(
    "text",
    ["Invalid token: expired", "https://pay.example:8443/a@b", "The password is too short."],
)
def test_ordinary_text_is_left_alone(text):
    assert mask(text) == text


def test_the_values_of_secret_settings_are_masked_however_they_are_spelled(settings):
    settings.GATEWAY = {"API_KEY": "s3cr/t\\value", "REGION": "eu-west-1"}
    text = mask("s3cr/t\\value s3cr%2Ft%5Cvalue " + repr("s3cr/t\\value") + " eu-west-1")
    assert text == f"{MASK} {MASK} '{MASK}' eu-west-1"


@given(st.integers(-30, 30), st.sampled_from([MESSAGE_LIMIT // 2, 22_000]))
def test_a_cut_never_shows_part_of_a_secret(shift, position):
    text = " " * (position + shift) + "only-for-tests" + " " * 100_000
    for message in (text, text[::-1].replace("stset-rof-ylno", "only-for-tests")):
        assert not set(errors.storable(message).replace("[... cut ...]", "")) - set(" *\n")


def test_the_projects_hook_masks_more_and_if_it_fails_nothing_is_shown(settings):
    settings.WORKFLOWS = {"MASK": "string.capwords"}
    assert capture(ValueError("card number"), "step").message == "Card Number"
    settings.WORKFLOWS = {"MASK": "math.sqrt"}
    info = capture(ValueError("card number"), "step")
    assert info.message == "<hidden, as masking it failed: TypeError>"
    assert info.exception == "builtins.ValueError"
    assert "card" not in info.traceback


@pytest.mark.parametrize(
    "piece",
    ["a", "a_", "1", "1.", " ", "@", "://", "://a:", "bearer ", "token='", "token='\\", "x-key"],
)
def test_masking_gets_through_a_million_characters_that_almost_match(piece):
    """A pattern that went back over them at each place would not return for hours."""
    text = "token bearer ://" + piece * (10**6 // len(piece))
    assert mask(f"{text}\n; password=hunter2").endswith(f"password={MASK}")


def fingerprint(message, exception="ValueError"):
    return ErrorInfo(message, "step", exception).fingerprint


VARYING = st.one_of(
    st.integers(),
    st.decimals(allow_nan=False, allow_infinity=False, places=2, min_value=-99, max_value=10**9),
    st.uuids(),
    st.dates(),
    st.datetimes(),
    st.ip_addresses(v=4),
    st.from_regex(r"[a-z]{1,9}@[a-z]{1,9}\.example", fullmatch=True),
    st.from_regex(r"ch_[A-Z][A-Za-z0-9]{13}", fullmatch=True),
)


@given(VARYING, VARYING, st.sampled_from(["", " because" * 200]))
def test_messages_that_differ_in_ids_and_numbers_share_a_fingerprint(one, other, tail):
    assert fingerprint(f"Order {one} was refused{tail}") == fingerprint(
        f"Order {other} was refused{tail}"
    )


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("Card 42 was declined", "Card 42 has expired"),
        ("timeout:5", "refused:5"),
        ("payer=ann@shop.example", "payee=ann@shop.example"),
        ("shop.Order.send_mail failed", "shop.Order.send_text failed"),
        ("card_declined", "card_expired"),
        ("\nfirst", "\nsecond"),
    ],
)
def test_messages_that_differ_in_words_do_not(one, other):
    assert fingerprint(one) != fingerprint(other)
    assert fingerprint(one) != fingerprint(one, "KeyError")
