"""A loopback relay to PostgreSQL that delays requests, and counts them."""

import select
import socket
import threading
import time
from collections import deque
from contextlib import suppress
from urllib.parse import urlsplit

# What a request starts with: a simple query, a statement to parse, or a prepared one to bind.
QUERY_MESSAGES = b"QPB"


class Proxy:
    """Adds `delay` seconds to every round trip made through `url`, until the process ends."""

    def __init__(self, database, delay=0):
        target = urlsplit(database)
        self.queries = 0
        self._address = (target.hostname, target.port)
        self._delay = delay
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._other_end = {}
        self._clients = set()
        self._held = deque()
        self.url = database.replace(f":{target.port}/", f":{self._listener.getsockname()[1]}/")
        threading.Thread(target=self._relay, daemon=True).start()

    def _relay(self):
        # Unlike asyncio's epoll, select() can wait for a fraction of a millisecond.
        while True:
            timeout = max(0, self._held[0][0] - time.monotonic()) if self._held else None
            for end in select.select([self._listener, *self._other_end], [], [], timeout)[0]:
                if end is self._listener:
                    self._accept()
                elif end in self._other_end:
                    self._receive(end)
            while self._held and self._held[0][0] <= time.monotonic():
                self._send(*self._held.popleft()[1:])

    def _accept(self):
        client, server = self._listener.accept()[0], socket.create_connection(self._address)
        for end in client, server:
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._other_end |= {client: server, server: client}
        self._clients.add(client)

    def _receive(self, end):
        data = b""
        with suppress(ConnectionError):
            data = end.recv(65536)
        if not data:
            for each in end, self._other_end[end]:
                del self._other_end[each]
                self._clients.discard(each)
                each.close()
        elif end in self._clients:
            self.queries += data[0] in QUERY_MESSAGES
            self._held.append((time.monotonic() + self._delay, self._other_end[end], data))
        else:
            self._send(self._other_end[end], data)

    def _send(self, end, data):
        # An end that has closed meanwhile is noticed when it is next read.
        with suppress(OSError):
            end.sendall(data)
