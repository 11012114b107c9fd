"""Assumed roles, web identity and SSO. A proxy plays AWS's logins, and MinIO has the bucket."""

import hashlib
import http.server
import json
import os
import ssl
import threading
from urllib.parse import unquote

import pytest
from minio import minio
from support.programs import call, cli
from support.s3 import signed

ROLE = "arn:aws:iam::123456789012:role/trainer"
LATER = "2099-01-01T00:00:00Z"


class Login(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def do_CONNECT(self):
        self.send_response(200)
        self.end_headers()
        with self.server.tls.wrap_socket(self.connection, server_side=True) as inner:
            Login(inner, self.client_address, self.server)
        self.close_connection = True

    def answer(self):
        body = unquote(self.rfile.read(int(self.headers.get("Content-Length", 0))).decode())
        self.server.heard.append(f"{self.path} {self.headers} {body}")
        key, secret = self.server.keys
        action = "AssumeRoleWithWebIdentity" if "WebIdentity" in body else "AssumeRole"
        text = (
            f"<{action}Response><{action}Result><Credentials><AccessKeyId>{key}</AccessKeyId>"
            f"<SecretAccessKey>{secret}</SecretAccessKey><SessionToken>{self.server.token}</SessionToken>"
            f"<Expiration>{LATER}</Expiration></Credentials></{action}Result></{action}Response>"
        )
        if self.command == "GET":
            keys = {
                "accessKeyId": key,
                "secretAccessKey": secret,
                "sessionToken": self.server.token,
            }
            text = json.dumps({"roleCredentials": keys | {"expiration": 4_000_000_000_000}})
        self.send_response(200)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())

    do_GET = do_POST = answer


def temporary_keys(endpoint):
    """From MinIO's own STS, so that it accepts them."""
    user = f"tester:{os.environ['AWS_SECRET_ACCESS_KEY']}"
    form = "Action=AssumeRole&Version=2011-06-15"
    text = call(
        "curl", "-fsS", "--aws-sigv4", "aws:amz:us-east-1:sts", "-u", user, "-d", form, endpoint
    ).stdout
    return [
        text.partition(f"<{tag}>")[2].partition("<")[0]
        for tag in ("AccessKeyId", "SecretAccessKey", "SessionToken")
    ]


@pytest.fixture
def login(tmp_path, monkeypatch):
    names = ",".join(
        f"DNS:{h}.amazonaws.com" for h in ("sts", "sts.us-east-1", "portal.sso.us-east-1")
    )
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = ("req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=login")
    call(
        "openssl",
        *request,
        "-addext",
        f"subjectAltName={names}",
        "-keyout",
        key,
        "-out",
        certificate,
    )
    with minio(tmp_path) as env, http.server.ThreadingHTTPServer(("127.0.0.1", 0), Login) as server:
        for name in env.keys() - os.environ.keys():
            monkeypatch.setenv(name, env[name])
        signed("PUT", "runs")
        *server.keys, server.token = temporary_keys(env["AWS_ENDPOINT_URL"])
        server.heard, server.tls = [], ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        server.tls.load_cert_chain(certificate, key)
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_ENDPOINT_URL"):
            monkeypatch.delenv(name)
        for name, value in {
            "AWS_ENDPOINT_URL_S3": env["AWS_ENDPOINT_URL"],
            "AWS_CONFIG_FILE": tmp_path / "config",
            "AWS_CA_BUNDLE": certificate,
            "SSL_CERT_FILE": certificate,
            "AWS_SHARED_CREDENTIALS_FILE": tmp_path / "credentials",
            "https_proxy": f"http://127.0.0.1:{server.server_port}",
        }.items():
            monkeypatch.setenv(name, str(value))
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        assert "no credentials" in cli("ls", "s3://runs/lm", code=1).stderr
        yield server
        server.shutdown()


def test_a_profile_assumes_a_role(login, tmp_path):
    (tmp_path / "config").write_text(
        "[profile base]\naws_access_key_id = BASE\naws_secret_access_key = other\n"
        f"[profile lab]\nrole_arn = {ROLE}\nsource_profile = base\n"
    )
    cli("ls", "s3://runs/lm", "--profile", "lab", code=3)
    assert ROLE in login.heard[0]
    assert "Credential=BASE/" in login.heard[0]


def test_a_web_identity_is_traded_for_keys(login, tmp_path, monkeypatch):
    (tmp_path / "token").write_text("the-pods-token")
    monkeypatch.setenv("AWS_WEB_IDENTITY_TOKEN_FILE", str(tmp_path / "token"))
    monkeypatch.setenv("AWS_ROLE_ARN", ROLE)
    cli("ls", "s3://runs/lm", code=3)
    assert "the-pods-token" in login.heard[0]


def test_a_login_by_sso_is_traded_for_keys(login, tmp_path, monkeypatch):
    (tmp_path / "config").write_text(
        "[profile lab]\nsso_session = lab\nsso_account_id = 123456789012\nsso_role_name = trainer\n"
        "[sso-session lab]\nsso_region = us-east-1\nsso_start_url = https://login.example\n"
    )
    cache = tmp_path / "sso/cache"
    cache.mkdir(parents=True)
    token = {"accessToken": "the-login", "expiresAt": LATER, "region": "us-east-1"}
    (cache / f"{hashlib.sha1(b'lab').hexdigest()}.json").write_text(json.dumps(token))
    monkeypatch.setenv("AWS_PROFILE", "lab")
    cli("ls", "s3://runs/lm", code=3)
    assert "the-login" in login.heard[0]
