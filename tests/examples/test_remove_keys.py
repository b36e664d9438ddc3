"""scripts/remove-keys, when the server will not go along."""

import subprocess

from tests.support import ROOT


def test_a_scan_that_fails_ends_it(server):
    server.call("LOCK.ACQUIRE", "l", "EX", 600)
    server.call("ACL", "SETUSER", "default", "-scan")
    command = ["timeout", "20", ROOT / "scripts/remove-keys", "--yes", "-p", str(server.port)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1
    assert "SCAN failed" in done.stderr
