"""A gateway in front of a real server, as companies have."""

import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import requests


@contextmanager
def gateway(url, refusal):
    """Gives its address. `refusal(path)` is a status with which to answer, or None to pass the request on."""

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, content = refusal(self.path), b"refused"
            if not status:
                headers = {"Content-Type": self.headers.get("Content-Type")}
                passed = requests.request(
                    self.command, url + self.path, data=body, headers=headers, timeout=60
                )
                status, content = passed.status_code, passed.content
            self.send_response(status)
            self.send_header("Content-Length", str(len(content)))
            self.send_header("Retry-After", "1")
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = answer

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def limiting(seconds, after):
    """A refusal that answers 429 for some seconds from the first path that holds `after`."""
    ends = []

    def refusal(path):
        if after in path and not ends:
            ends.append(time.monotonic() + seconds)
        return 429 if ends and time.monotonic() < ends[0] else None

    return refusal
