"""The base of the HTTP servers that run inside the test process."""

import threading
from http.server import ThreadingHTTPServer

_SHUTDOWN_POLL_INTERVAL_S = 0.02


class BackgroundServer(ThreadingHTTPServer):
    """Serves on a free loopback port, on a thread, for the duration of a `with` block."""

    request_queue_size = 512

    def __init__(self, handler_class, ssl_context=None):
        super().__init__(("127.0.0.1", 0), handler_class)
        if ssl_context:
            self.socket = ssl_context.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if ssl_context else 'http'}://127.0.0.1:{self.server_port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[_SHUTDOWN_POLL_INTERVAL_S], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
