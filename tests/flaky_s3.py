"""moto's S3 behind a loopback proxy that has S3's limits, made small, and can be unwell for a while."""

import http.client
import logging
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import pyarrow.fs
from moto.server import ThreadedMotoServer


class Proxy(ThreadingHTTPServer):
    """A copy of more than `copy_cap` bytes is refused. Until `unwell_until`, every answer is 503.

    With a `prefix`, the rights end there, and so a question about the bucket itself is denied.
    """

    def __init__(self, store_port, copy_cap):
        super().__init__(("127.0.0.1", 0), _Forwarding)
        self.store_port, self.copy_cap = store_port, copy_cap
        self.unwell_until, self.refused, self.written, self.prefix = 0.0, 0, [], None

    def fail_for(self, seconds):
        self.unwell_until = time.monotonic() + seconds

    def ask_store(self, method, path, body=b"", headers=None):
        connection = http.client.HTTPConnection("127.0.0.1", self.store_port)
        try:
            connection.request(method, path, body, headers or {})
            answer = connection.getresponse()
            return answer.status, dict(answer.getheaders()), answer.read()
        finally:
            connection.close()


class _Forwarding(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def forward(self):
        status, headers, body = self.answer(self.body())
        self.send_response_only(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            if name.lower() not in ("connection", "transfer-encoding"):
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward

    def body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        del self.headers["Transfer-Encoding"]
        chunks = []
        while not chunks or chunks[-1]:
            chunks.append(self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2])
        return b"".join(chunks)

    def answer(self, body):
        proxy, source = self.server, self.headers["x-amz-copy-source"]
        if time.monotonic() < proxy.unwell_until:
            proxy.refused += 1
            return 503, {}, b"<Error><Code>SlowDown</Code><Message>Slow down</Message></Error>"
        if proxy.prefix and not self.is_within(proxy.prefix):
            return 403, {}, b"<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>"
        if source:
            signed = {"Authorization": self.headers["Authorization"]}
            _, headers, _ = proxy.ask_store("HEAD", f"/{unquote(source).lstrip('/')}", headers=signed)
            if int(headers["Content-Length"]) > proxy.copy_cap:
                return 400, {}, b"<Error><Code>InvalidRequest</Code><Message>Too large</Message></Error>"
        if self.command == "PUT":
            proxy.written.append((self.path, len(body)))
        headers = {name: value for name, value in self.headers.items() if name.lower() != "expect"}
        return proxy.ask_store(self.command, self.path, body, headers)

    def is_within(self, prefix):
        url = urlsplit(self.path)
        query, key = parse_qs(url.query, keep_blank_values=True), unquote(url.path).removeprefix("/bucket")
        return "delete" in query or (key.lstrip("/") or query.get("prefix", [""])[0]).startswith(prefix)

    def log_message(self, *_):
        pass


@contextmanager
def flaky_s3(copy_cap):
    """Yields the proxy, with the bucket `bucket`. Its `environment` makes a process use it."""
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    store = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    store.start()
    with Proxy(store.get_host_and_port()[1], copy_cap) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{proxy.server_port}"
        proxy.environment = {
            "AWS_ENDPOINT_URL": url,
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": "key",
            "AWS_SECRET_ACCESS_KEY": "secret",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        keys = {"access_key": "key", "secret_key": "secret", "region": "us-east-1"}
        pyarrow.fs.S3FileSystem(endpoint_override=url, allow_bucket_creation=True, **keys).create_dir(
            "bucket"
        )
        try:
            yield proxy
        finally:
            proxy.shutdown()
            store.stop()
