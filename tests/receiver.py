"""A webhook receiver on loopback, whose answers a test chooses."""

import base64
import hashlib
import hmac
import json
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace


class Receiver:
    """`answer(request)` gives a status, (status, headers), "drop", "hang" or "keep, then drop"."""

    def __init__(self, answer=lambda request: 204, tls=None):
        self.answer = answer
        self.requests = []
        self.events = []
        self._closed = threading.Event()
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def do_POST(self):
                self.close_connection = not receiver._serve(self)

            def handle(self):
                with suppress(OSError):
                    super().handle()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"http{'s' * bool(tls)}://127.0.0.1:{self._server.server_port}/hook"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closed.set()
        self._server.shutdown()
        self._server.server_close()

    @property
    def sequences(self):
        return [int(event["sequence"]) for event in self.events]

    def _serve(self, handler):
        length = int(handler.headers["content-length"])
        if len(body := handler.rfile.read(length)) < length:
            return False
        events = json.loads(body)
        request = SimpleNamespace(
            headers=handler.headers,
            body=body,
            events=events if isinstance(events, list) else [events],
            at=time.time(),
        )
        self.requests.append(request)
        answer = self.answer(request)
        status, headers = answer if isinstance(answer, tuple) else (answer, {})
        if status in (200, 204, "keep, then drop"):
            self.events += request.events
        if status == "hang":
            self._closed.wait()
        if isinstance(status, str):
            return False
        handler.send_response(status)
        for name, value in {**headers, "content-length": "0"}.items():
            handler.send_header(name, value)
        handler.end_headers()
        return True


def is_signed(request, key):
    """Verify a request as the Standard Webhooks specification says."""
    id, timestamp = request.headers["webhook-id"], request.headers["webhook-timestamp"]
    mac = hmac.new(key, f"{id}.{timestamp}.{request.body.decode()}".encode(), hashlib.sha256)
    expected = "v1," + base64.b64encode(mac.digest()).decode()
    fresh = abs(request.at - int(timestamp)) < 300
    return fresh and expected in request.headers["webhook-signature"].split(" ")
