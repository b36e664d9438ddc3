"""The package as pip installs it, and the code in its README."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.support import ROOT

PACKAGE = ROOT / "clients/python"
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
OFFLINE = ["--no-index", "--no-deps", "--no-build-isolation"]


def run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def wheel(checkout):
    run(*PIP, "wheel", *OFFLINE, "./clients/python", cwd=checkout)
    (built,) = checkout.glob("cacheguard-*-py3-none-any.whl")
    return built


def git_url(checkout):
    for command in "init -q", "add .", "-c user.name=test -c user.email=test@test commit -qm test":
        run("git", *command.split(), cwd=checkout)
    return f"git+{checkout.as_uri()}#subdirectory=clients/python"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_it_installs_and_runs_its_readme(source, tmp_path, server):
    checkout, site = tmp_path / "checkout", tmp_path / "site"
    leftovers = shutil.ignore_patterns("build", "*.egg-info", "__pycache__")
    shutil.copytree(PACKAGE, checkout / "clients/python", ignore=leftovers)
    run(*PIP, "install", *OFFLINE, "--target", site, source(checkout))
    assert (site / "cacheguard/py.typed").exists()

    blocks = re.findall(r"```python\n(.*?)```", (PACKAGE / "README.md").read_text(), re.DOTALL)
    assert blocks
    script = "".join(blocks).replace("port=6379", f"port={server.port}")
    script += "import cacheguard; print(cacheguard.__file__)"
    environment = os.environ | {"PYTHONPATH": str(site)}
    output = run(sys.executable, "-c", script, cwd=tmp_path, env=environment)
    assert output.splitlines()[-1] == str(site / "cacheguard/__init__.py")
    assert server.call("GET", "product:1") == b'{"name": "teapot"}'
