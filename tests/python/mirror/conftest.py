"""A real S3 server on the loopback: SeaweedFS, which tests/python/check.sh installs."""

import contextlib
import json
import os
import secrets
import socket
import subprocess
import time

import pytest

PATIENCE_SECONDS = 120


class S3Server:
    def __init__(self, weed, folder):
        self.folder = folder
        self.key, self.secret = secrets.token_hex(8), secrets.token_hex(16)
        credentials = [{"accessKey": self.key, "secretKey": self.secret}]
        identity = {"name": "test", "credentials": credentials, "actions": ["Admin"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        roles = [
            f"{role}.port{kind}"
            for role in ("s3", "filer", "volume", "master")
            for kind in ("", ".grpc")
        ]
        ports = dict(zip(roles, free_ports(len(roles)), strict=True))
        self.words = [weed, "server", "-s3", "-dir=.", "-s3.config=s3.json", "-ip=127.0.0.1"]
        self.words += ["-s3.port.iceberg=0", "-master.telemetry=false", "-volume.max=100"]
        self.words += ["-master.volumeSizeLimitMB=256", "-volume.minFreeSpace=0"]
        self.words += ["-master.electionTimeout=1s", "-master.peers=none"]
        self.words += ["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]
        self.words += [f"-{role}={port}" for role, port in ports.items()]
        self.config = folder / "rclone.conf"
        self.config.write_text(
            "[store]\ntype = s3\nprovider = SeaweedFS\n"
            f"endpoint = http://127.0.0.1:{ports['s3.port']}\n"
            f"access_key_id = {self.key}\nsecret_access_key = {self.secret}\n"
        )
        self.process = None

    def start(self):
        """Returns once it stores and serves an object."""
        if self.process is not None:
            return
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(self.words, cwd=self.folder, stdout=log, stderr=log)
        deadline = time.monotonic() + PATIENCE_SECONDS
        probe = "store:runs/probe"
        while self.rclone("rcat", probe).returncode or self.rclone("cat", probe).stdout != "x":
            alive = self.process.poll() is None and time.monotonic() < deadline
            assert alive, (self.folder / "log").read_text(errors="replace")[-3000:]
            time.sleep(0.5)

    def kill(self):
        if self.process is not None:
            self.process.kill()
            self.process.wait()
        self.process = None

    def rclone(self, *words):
        flags = ["--config", self.config, "--retries=1", "--low-level-retries=1"]
        return subprocess.run(
            ["rclone", *flags, *words], input="x", capture_output=True, text=True, check=False
        )

    def files(self, place):
        listing = self.rclone("lsf", "--recursive", "--files-only", place)
        assert listing.returncode == 0, listing.stderr
        return set(listing.stdout.splitlines())


def free_ports(count):
    """Below the range that the kernel gives out, so that they stay free in an outage."""
    ports = []
    while len(ports) < count:
        port = 12000 + secrets.randbelow(18000)
        with socket.socket() as trial, contextlib.suppress(OSError):
            trial.bind(("127.0.0.1", port))
            ports += [port] * (port not in ports)
    return ports


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    weed = os.environ.get("CAIRNN_TEST_WEED")
    if not weed:
        pytest.skip("$CAIRNN_TEST_WEED does not name SeaweedFS's program")
    server = S3Server(weed, tmp_path_factory.mktemp("s3"))
    yield server
    server.kill()


@pytest.fixture
def s3(s3_server, monkeypatch):
    """The server, as rclone's remote "store"."""
    for name in list(os.environ):
        if name.startswith(("RCLONE_", "AWS_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("RCLONE_CONFIG", str(s3_server.config))
    s3_server.start()
    return s3_server


@pytest.fixture
def mirror(request):
    return f"store:runs/{request.node.name}"


@pytest.fixture(scope="session")
def until():
    def wait(condition):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not (result := condition()):
            assert time.monotonic() < deadline
            time.sleep(0.02)
        return result

    return wait
