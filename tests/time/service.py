"""A stand-in for the service that `Fetch` calls. It counts calls as such a service would."""

import select
import threading
import time
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Service(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, durations):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.durations = durations
        self.lock = threading.Lock()
        # By step: when each call arrived, the connections being served, and the most at once.
        self.arrivals = defaultdict(list)
        self.serving = defaultdict(set)
        self.peak = defaultdict(int)
        self.attempts = set()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *exc_info):
        self.shutdown()
        self.server_close()

    def most_within(self, step, period):
        times = self.arrivals[step]
        return max(sum(start <= other < start + period for other in times) for start in times)

    def handle_error(self, request, client_address):
        """A killed worker hangs up."""


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        service = self.server
        _, step, _record, attempt = self.path.split("/")
        with service.lock:
            service.arrivals[step].append(time.monotonic())
            service.attempts.add(int(attempt))
            service.serving[step].add(self.connection)
            service.peak[step] = max(service.peak[step], len(service.serving[step]))
        select.select([self.connection], [], [], service.durations.get(step, 0))
        with service.lock:
            service.serving[step].remove(self.connection)
        self.send_response(204)
        self.end_headers()

    def log_message(self, *args):
        pass
