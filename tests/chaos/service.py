"""The stand-in payment service: one line of JSON each way, on the loopback interface.

Its ledger lives in the harness's memory, where no fault reaches it.
"""

import asyncio
import contextlib
import json
import threading
import time
from collections import Counter
from concurrent.futures import Future
from dataclasses import dataclass

from tests.support.servers import HOST

CALLS = ("charge", "refund", "ask", "notify")
# How long a call stays open for an operator or a timer to move its record.
INTERRUPTION = 0.2


@dataclass(slots=True)
class Request:
    operation: str
    record: int
    pid: int
    # When the caller loaded its record, and when it called. All share this machine's clock.
    loaded: float
    began: float
    key: str = ""
    attempt: int = 0
    # How many results of this operation the record had taken in. Repeats of one call share it.
    round: int = 0
    # In a refund, the charge's key. In a mark, where the caller is.
    about: str = ""
    treatment: str = "ok"
    answered: float | None = None


@dataclass
class Ambush:
    """Holds up the next request that fits, so that a fault strikes at a known moment."""

    fits: object
    caught: Future
    released: Future


class Service:
    def __init__(self, plans):
        self.ledger = []
        # By key: the request that made the charge, and the one that cancelled it.
        self.charges = {}
        self.refunds = {}
        self.interrupt = None
        self._plans = plans
        self._seen = Counter()
        self._declined = set()
        self._ambush = None

    def __enter__(self):
        ready = Future()
        self._thread = threading.Thread(target=asyncio.run, args=[self._serve(ready)], daemon=True)
        self._thread.start()
        self.port = ready.result(30)
        return self

    def __exit__(self, *error):
        self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join(30)

    @contextlib.contextmanager
    def ambush(self, fits, patience):
        """Gives the request that was caught, or None. It is answered when the block ends."""
        ambush = self._ambush = Ambush(fits, Future(), Future())
        try:
            try:
                caught = ambush.caught.result(patience)
            except TimeoutError:
                caught = None
            self._ambush = None
            yield caught
        finally:
            ambush.released.set_result(None)

    async def _serve(self, ready):
        self._loop, self._closing = asyncio.get_running_loop(), asyncio.Event()
        server = await asyncio.start_server(self._attend, HOST, 0, backlog=1024)
        ready.set_result(server.sockets[0].getsockname()[1])
        await self._closing.wait()
        server.close()

    async def _attend(self, reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError, asyncio.CancelledError):
            line = await reader.readline()
            if not line.endswith(b"\n"):
                return
            request = Request(**json.loads(line))
            self.ledger.append(request)
            answer = self._act(request)
            if (ambush := self._ambush) and ambush.fits(request):
                self._ambush = None
                ambush.caught.set_result(request)
                await asyncio.shield(asyncio.wrap_future(ambush.released))
            if request.treatment.startswith("interrupted"):
                self.interrupt(request.record)
                await asyncio.sleep(INTERRUPTION)
            elif request.operation in CALLS:
                await asyncio.sleep(request.record % 5 * 0.01)
            if request.treatment == "timeout":
                await reader.read()
            elif not request.treatment.endswith("reset"):
                request.answered = time.time()
                writer.write(json.dumps(answer).encode() + b"\n")

    def _act(self, request):
        earlier = self._seen[request.record, request.operation]
        self._seen[request.record, request.operation] += 1
        if request.operation not in CALLS:
            return {"status": "ok", "earlier": earlier}
        script = self._plans[request.record][request.operation]
        request.treatment = script[earlier] if earlier < len(script) else "ok"
        if request.treatment == "declined":
            self._declined.add(request.record)
        # A cancelled key stays void, or a frozen caller could charge after the refund.
        void = request.record in self._declined or request.key in self.refunds
        if request.operation == "charge" and void:
            request.treatment = "declined"
        if request.treatment in ("error", "busy", "declined"):
            return {"status": request.treatment}
        if request.operation == "charge":
            self.charges.setdefault(request.key, request)
        elif request.operation == "refund":
            self.refunds.setdefault(request.about, request)
        return {"status": "ok", "receipt": receipt_for(request.key)}


def receipt_for(key):
    return f"receipt {key}"
