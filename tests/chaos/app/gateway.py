"""The client of the stand-in service."""

import asyncio
import json
import os
import socket
import time

from workflows import PermanentError, RetryAfter

HOST = "127.0.0.1"
READ_TIMEOUT = 0.4


class Unavailable(Exception):
    """The service answered with an error, or not at all."""


class Declined(PermanentError):
    pass


def call(operation, record, ctx, round=0):
    line = _call_line(operation, record, ctx, round)
    try:
        return _receipt(_exchange(line, READ_TIMEOUT))
    except OSError as error:
        raise Unavailable(f"No answer: {error}") from error


async def acall(operation, record, ctx):
    """It has no timeout of its own, and leaves that to the step's time limit."""
    line = _call_line(operation, record, ctx, 0)
    reader, writer = await asyncio.open_connection(*_address())
    try:
        writer.write(line)
        return _receipt(await reader.readline())
    finally:
        writer.close()


def tell(operation, record=None, about=""):
    """Puts a note in the ledger. Returns how many such notes the record had before."""
    return json.loads(_exchange(_line(operation, record, about=about), None))["earlier"]


def _call_line(operation, record, ctx, round):
    about = ctx.original_key or ""
    return _line(
        operation, record, key=ctx.idempotency_key, attempt=ctx.attempt, round=round, about=about
    )


def _line(operation, record, **details):
    number, loaded = (record.pk, record.loaded_at) if record else (0, 0)
    request = {"operation": operation, "record": number, "pid": os.getpid(), "loaded": loaded}
    return json.dumps({**request, "began": time.time(), **details}).encode() + b"\n"


def _address():
    return HOST, int(os.environ["CHAOS_SERVICE_PORT"])


def _exchange(line, timeout):
    with socket.socket() as link:
        link.connect(_address())
        link.sendall(line)
        link.settimeout(timeout)
        with link.makefile("rb") as answer:
            return answer.readline()


def _receipt(line):
    answer = json.loads(line) if line else {"status": "The connection was closed."}
    match answer["status"]:
        case "ok":
            return answer["receipt"]
        case "busy":
            raise RetryAfter(0.1)
        case "declined":
            raise Declined("The card was declined.")
    raise Unavailable(answer["status"])
