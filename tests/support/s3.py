"""Looks into the tests' own S3 server, and stands between it and a job."""

import contextlib
import http.client
import http.server
import json
import math
import os
import secrets
import socket
import struct
import threading
from collections import namedtuple
from unittest import mock
from urllib.parse import quote

from minio import minio
from support.programs import call

Request = namedtuple("Request", "method path headers")
Refusal = namedtuple("Refusal", "status code headers message", defaults=[(), ""])


def rclone(*words):
    return call("rclone", *(str(word).replace("s3://", "s3:") for word in words)).stdout


def keys(address):
    return set(rclone("lsf", "--recursive", "--files-only", address).splitlines())


def history(address):
    return json.loads(rclone("cat", f"{address}/history.json"))


def signed(method, path, *words):
    """A request that rclone has no command for."""
    user = f"{os.environ['AWS_ACCESS_KEY_ID']}:{os.environ['AWS_SECRET_ACCESS_KEY']}"
    url = f"{os.environ['RCLONE_CONFIG_S3_ENDPOINT']}/{path.removeprefix('s3://')}"
    login = ("--aws-sigv4", "aws:amz:us-east-1:s3", "-u", user)
    return call("curl", "-fsS", *login, "-X", method, *words, url).stdout


def new_address():
    """A prefix in a new bucket."""
    bucket = f"s3://b{secrets.token_hex(6)}"
    signed("PUT", bucket)
    return f"{bucket}/runs/lm"


def versions_in(address):
    """The numbers of the versions that have their manifest there."""
    paths = [key.split("/") for key in keys(address) if key.endswith("/manifest.json")]
    return sorted(int(path[1][1:]) for path in paths if path[0] == "versions")


def unfinished_uploads(address):
    bucket, key = address.removeprefix("s3://").split("/", 1)
    return signed("GET", f"{bucket}?prefix={quote(key, safe='')}&uploads=").count("<Upload>")


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with contextlib.suppress(
            OSError, ValueError
        ):  # Jobs are killed in the middle of a request.
            super().handle()

    def reset(self):
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        os.close(self.connection.detach())
        self.close_connection = True

    def answer(self, status, headers, body):
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def relay(self):
        length = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(length)
        request = Request(self.command, self.path, self.headers)
        with self.server.lock:
            self.server.requests.append(request)
            fault = self.server.fault_for(request)
        if self.command == "PUT" and ".h5" in self.path:
            self.server.pass_upload()
        if fault == "hang":
            self.server.released.wait()
        if fault == "reset" or len(body) < length:
            return self.reset()
        if fault == "503":
            return self.answer(503, [("Content-Length", "0")], b"")
        if isinstance(fault, Refusal):
            fields = f"<Code>{fault.code}</Code><Message>{fault.message}</Message>"
            text = f"<Error>{fields}</Error>".encode() * (self.command != "HEAD")
            return self.answer(
                fault.status, [("Content-Length", str(len(text))), *fault.headers], text
            )
        sent = dict(self.headers)
        if self.server.ignores(request):  # The signature covers the conditions, so it goes too.
            dropped = ("if-match", "if-none-match", "authorization")
            sent = {name: value for name, value in sent.items() if name.lower() not in dropped}
        with contextlib.closing(http.client.HTTPConnection(self.server.target)) as server:
            server.request(self.command, self.path, changed(body, fault), sent)
            response = server.getresponse()
            data = response.read()
        headers = [pair for pair in response.getheaders() if pair[0] != "Transfer-Encoding"]
        if "Content-Length" not in response.headers:
            headers.append(("Content-Length", str(len(data))))
        if fault == "lost answer":
            return self.reset()
        if fault == "short":
            data = data[: len(data) // 2]
            self.close_connection = True
        is_object = self.command == "GET" and response.status < 300 and "?" not in self.path
        return self.answer(response.status, headers, changed(data, is_object and fault))

    do_GET = do_PUT = do_POST = do_HEAD = do_DELETE = relay


def changed(data, fault):
    if fault != "corrupt" or not data:
        return data
    middle = len(data) // 2
    return data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :]


class Proxy(http.server.ThreadingHTTPServer):
    """`fault_for(request)` names what goes wrong with a request, or gives a Refusal or None."""

    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), Handler)
        self.target = target.removeprefix("http://")
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.lock = threading.Lock()
        self.released = threading.Event()
        self.requests = []
        self.fault_for = lambda request: None
        self.ignores = lambda request: False
        self.held = 0
        self.gate = threading.Condition()
        self.passes = math.inf

    def hold(self):
        """Uploads of data files wait from now on, and `held` counts those that do."""
        with self.gate:
            self.passes = 0

    def release(self, uploads=math.inf):
        """Lets so many more uploads through, or all."""
        with self.gate:
            self.passes += uploads
            self.gate.notify_all()

    def pass_upload(self):
        with self.gate:
            self.held += 1
            self.gate.wait_for(lambda: self.passes > 0)
            self.held -= 1
            self.passes -= 1

    def ignore_conditions(self, address, where=lambda request: True):
        """Takes the conditions off the writes to the bucket of an address."""
        bucket = address.split("/")[2]
        everything = {"Action": "s3:*", "Resource": f"arn:aws:s3:::{bucket}/*"}
        policy = {
            "Version": "2012-10-17",
            "Statement": [{"Effect": "Allow", "Principal": "*"} | everything],
        }
        signed("PUT", f"{bucket}?policy=", "--data-binary", json.dumps(policy))
        self.ignores = lambda r: (
            ("If-Match" in r.headers or "If-None-Match" in r.headers) and where(r)
        )

    def seen(self, method, text):
        return [r for r in self.requests if r.method == method and text in r.path]


@contextlib.contextmanager
def proxy_for(target):
    with Proxy(target) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.01,)).start()
        try:
            yield proxy
        finally:
            proxy.released.set()
            proxy.release()
            proxy.shutdown()


@contextlib.contextmanager
def proxied_server(folder):
    """A server with its data in `folder`, behind the Proxy that this yields. The environment leads
    jobs and commands through that, and rclone past it."""
    with (
        minio(folder) as env,
        proxy_for(env["AWS_ENDPOINT_URL"]) as proxy,
        mock.patch.dict(os.environ, env | {"AWS_ENDPOINT_URL": proxy.url}, clear=True),
    ):
        yield proxy
