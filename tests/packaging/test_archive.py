"""The ways to get a server without Docker: scripts/run, the archive, and a build from a clone."""

import os
import shutil
import subprocess
from contextlib import contextmanager

import pytest
import redis

from tests.support import MODULE, ROOT, free_port, wait_until
from tests.support.server import BINARY


@contextmanager
def serving(*command, **options):
    """Run a command that starts a server, and give a client of it."""
    with (
        free_port() as port,
        subprocess.Popen([*command, "--port", str(port)], **options) as process,
        redis.Redis(port=port, retry=None) as client,
    ):
        try:
            wait_until(
                lambda: process.poll() is not None or client.ping(),
                timeout=600,
                ignore=(redis.ConnectionError,),
            )
            assert process.poll() is None
            yield client
        finally:
            process.terminate()


def load(client):
    status, _, token = client.execute_command("CACHE.GETORLOAD", "price", "EX", 600)
    assert status == b"load"
    assert client.execute_command("CACHE.FILL", "price", token, "9.99") == 1


def test_the_archive_serves_wherever_it_is_unpacked(tmp_path):
    environment = os.environ | {"CACHEGUARD_MODULE": str(MODULE)}
    subprocess.run([ROOT / "scripts/package", "out"], cwd=tmp_path, env=environment, check=True)
    (archive,) = (tmp_path / "out").iterdir()
    (tmp_path / "some place").mkdir()
    subprocess.run(["tar", "-xf", archive], cwd=tmp_path / "some place", check=True)
    (unpacked,) = (tmp_path / "some place").iterdir()

    with serving(BINARY, "redis.conf", cwd=unpacked) as client:
        load(client)
        assert client.get("price") == b"9.99"
        number = next(
            m["ver"] for m in client.info("modules")["modules"] if m["name"] == "cacheguard"
        )
    version = f"{number // 10_000}.{number // 100 % 100}.{number % 100}"
    assert archive.name.startswith(f"cacheguard-{version}-")


@pytest.mark.timeout(900)
def test_a_clone_builds_and_serves_on_loopback_and_keeps_its_data(tmp_path):
    clone = tmp_path / "a clone"
    subprocess.run(["git", "clone", "--quiet", ROOT, clone], check=True)
    # Spare the clone from compiling the dependencies again, but not the module.
    if (ROOT / "target/release").exists():
        ours = shutil.ignore_patterns("*cacheguard*", "incremental")
        shutil.copytree(ROOT / "target/release", clone / "target/release", ignore=ours)
    environment = os.environ.copy()
    for name in "CACHEGUARD_MODULE", "CARGO_TARGET_DIR":
        environment.pop(name, None)

    with serving(clone / "scripts/run", env=environment) as client:
        load(client)
        assert client.config_get("bind") == {"bind": "127.0.0.1 -::1"}
    with serving(clone / "scripts/run", env=environment) as client:
        assert client.get("price") == b"9.99"
    assert subprocess.check_output(["git", "status", "--porcelain"], cwd=clone) == b""
    shutil.rmtree(clone)
