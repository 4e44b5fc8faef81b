"""Run whole swarms on buckets, as people reach them."""

import contextlib
import shutil
import subprocess
import threading
import time
from pathlib import Path

import pytest

from shoal.runtime.config.home import Home
from tests.stores.support import NO_METADATA
from tests.support import azurite, minio
from tests.support.existing_ray import existing_ray
from tests.support.model import Say
from tests.support.seaweed import free_ports
from tests.support.shoal import Shoal, kill, until

pytestmark = pytest.mark.slow

PROXY_PASSWORD = "proxy-password-77aa"
KEY_SECONDS = 6


@contextlib.contextmanager
def proxy(folder):
    """Run a proxy that needs a password. Yield its URL and its log."""
    (port,), log = free_ports(1), folder / "proxy.log"
    settings = f'Port {port}\nListen 127.0.0.1\nBasicAuth me {PROXY_PASSWORD}\nLogFile "{log}"\nLogLevel Connect\n'
    (folder / "proxy.conf").write_text(settings)
    with subprocess.Popen(["tinyproxy", "-d", "-c", folder / "proxy.conf"]) as process:
        try:
            until(log.exists, "the proxy")
            yield f"http://me:{PROXY_PASSWORD}@127.0.0.1:{port}", log
        finally:
            process.kill()


@contextlib.contextmanager
def rotating_token(server, file):
    """Keep a short-lived identity token in the file, as Kubernetes does."""
    stop = threading.Event()

    def rotate():
        while not stop.wait(0.5):
            file.with_suffix(".new").write_text(server.identity_token(KEY_SECONDS))
            file.with_suffix(".new").replace(file)

    file.write_text(server.identity_token(KEY_SECONDS))
    (thread := threading.Thread(target=rotate)).start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def assert_in_no_file(secrets, *folders):
    for folder in folders:
        for file in filter(Path.is_file, folder.rglob("*")):
            assert not any(secret.encode() in file.read_bytes() for secret in secrets), file


@pytest.mark.skipif(not shutil.which("tinyproxy"), reason="needs tinyproxy")
def test_a_swarm_behind_a_proxy_outlives_its_keys_on_a_member_that_has_none(s3, own_shoal, tmp_path):
    head, model, token = own_shoal, own_shoal.model, tmp_path / "token"
    (tmp_path / "aws-config").write_text(
        f"[profile work]\nrole_arn = {minio.ROLE}\nweb_identity_token_file = {token}\n"
        f"region = {minio.REGION}\nendpoint_url = {s3.endpoint}\n"
    )
    port, gateway_port = free_ports(2)
    with proxy(tmp_path) as (url, log), Shoal(tmp_path / "member", tmp_path / "elsewhere", model) as member:
        for machine in (head, member):
            machine.env |= NO_METADATA | {"HTTP_PROXY": url, "SHOAL_TOKEN": "a-token-for-the-tests-only"}
        head.env |= {"SHOAL_STORE": f"{minio.STORE}/1", "AWS_PROFILE": "work", "AWS_CONFIG_FILE": "../aws-config"}
        with rotating_token(s3, token):
            started = time.monotonic()
            head("cluster", "head", "--host", "127.0.0.3", "--port", port, "--gateway-port", gateway_port)
            member("cluster", "join", f"127.0.0.3:{port}", "--label", "zone=b")
            child = model.script(
                f"import os, time; time.sleep({KEY_SECONDS})",
                "rlm.finish([name for name in os.environ if name.startswith('AWS_')])",
            )
            assert head.cell(f"await rlm.map({child!r}, [1, 2, 3], labels={{'zone': 'b'}})", name="a") == "[[], [], []]"
            assert "127.0.0.3" not in log.read_text()  # Ray itself uses no proxy
            calls_to_sts = log.read_text().count(f"POST {s3.endpoint}/ ")
            assert 2 <= calls_to_sts <= time.monotonic() - started and "PUT http://127.0.0.2" in log.read_text()

        until(lambda: "aws sso login" in head("status").stdout, "the cure")
        token.write_text(s3.identity_token(3600))
        until(lambda: not head.status()["trouble"], "the new login")
        assert head.follow_up("a", "1 + 1") == "2"
        assert_in_no_file([PROXY_PASSWORD, token.read_text()], head.home, member.home, Home(head.home).sockets())
        member("down")
        head("down")


def test_a_swarm_on_an_attached_ray_waits_for_new_fixed_keys_and_loses_nothing(s3, own_shoal):
    shoal, reply = own_shoal, threading.Event()
    with existing_ray(shoal) as (address, theirs):
        first, second = s3.temporary_keys(subject="revoked"), s3.temporary_keys()
        shoal.env |= NO_METADATA | first | {"SHOAL_STORE": f"{minio.STORE}/2"}
        shoal("cluster", "attach", address, "--gateway-port", *free_ports(1))
        name, prompt = shoal.detach("x = 21", Say("paid for once", hold=reply))
        until(lambda: len(shoal.model.requests(prompt)) == 2, "the second request")
        s3.revoke("revoked")
        reply.set()
        until(lambda: "export new ones" in shoal("status").stdout, "the cure")
        shoal.env |= second
        assert shoal("wait", name).stdout == "paid for once\n" and len(shoal.model.requests(prompt)) == 2
        assert shoal.follow_up(name, "x * 2") == "42"
        secrets = [keys[f"AWS_{part}"] for keys in (first, second) for part in ("SECRET_ACCESS_KEY", "SESSION_TOKEN")]
        assert_in_no_file(secrets, shoal.home.parent, Path(theirs.args[-1]))
        shoal("cluster", "leave")
        theirs.communicate("\n")


def test_a_swarm_runs_on_azurite_from_a_connection_string(azure, own_shoal):
    endpoint, authority = azure
    own_shoal.env |= NO_METADATA | {
        "SHOAL_STORE": f"{azurite.STORE}/swarm",
        "AZURE_STORAGE_CONNECTION_STRING": f"DefaultEndpointsProtocol=https;AccountName={azurite.ACCOUNT};AccountKey={azurite.KEY};BlobEndpoint={endpoint}/;",
        "SSL_CERT_FILE": authority,
    }
    child = own_shoal.model.script("rlm.finish('x' * 5000)")
    shown = own_shoal.cell(f"rows = await rlm.map({child!r}, [1, 2, 3])\n!env", name="a")
    assert "PATH=" in shown and azurite.KEY not in shown
    assert own_shoal("wait", "a/map1-2").stdout == "x" * 5000 + "\n"
    assert "removed 1 swarm" in own_shoal("gc", "--older-than", "0s").stdout
    assert_in_no_file([azurite.KEY], own_shoal.home, Home(own_shoal.home).sockets())


def test_a_daemon_that_restarts_keeps_the_keys_that_it_was_offered(s3, own_shoal):
    shoal = own_shoal
    shoal.env |= NO_METADATA | s3.temporary_keys(subject="replaced") | {"SHOAL_STORE": f"{minio.STORE}/3"}
    shoal("up")
    s3.revoke("replaced")
    kill(*shoal.processes_by_kind()["supervisor"])  # the next one needs the new keys to start
    until(lambda: "export new ones" in shoal("status").stdout, "the cure")
    shoal.env |= s3.temporary_keys()
    until(lambda: not shoal.status()["trouble"], "the new keys")
    shoal.env = {name: value for name, value in shoal.env.items() if not name.startswith("AWS_")} | NO_METADATA
    kill(*shoal.processes_by_kind()["gcs"])
    until(lambda: (shoal.home / "daemon.log").read_text().count("started, on the store") == 2, "the restart")
    assert shoal.cell("1 + 1") == "2"
