"""Sublet as a user gets it: in an environment of its own, with no checkout to fall back on."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import pytest
from uv import find_uv_bin

from tests.repository import ROOT


def run(*command, cwd):
    environment = {
        name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "VIRTUAL_ENV")
    }
    result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def wheel(scratch):
    run(
        find_uv_bin(), "build", "--wheel", "--python", sys.executable, "--out-dir", scratch, ROOT, cwd=scratch
    )
    [built] = scratch.glob("*.whl")
    return built


def test_the_wheel_has_every_template_and_static_file(tmp_path):
    sources = ROOT / "services"
    needed = {
        str(path.relative_to(sources)) for end in ("html", "css", "js") for path in sources.rglob(f"*.{end}")
    }

    assert "sublet/history/page/page.html" in needed
    assert needed <= set(ZipFile(wheel(tmp_path)).namelist())


def git_url(scratch):
    if not (shutil.which("git") and (ROOT / ".git").exists()):
        pytest.skip("this is no git checkout")
    return f"git+{ROOT.as_uri()}"


@pytest.mark.slow
@pytest.mark.parametrize("source", [wheel, pytest.param(git_url, marks=pytest.mark.interop)])
def test_the_demo_runs_once_installed(source, tmp_path):
    uv, python, lock = find_uv_bin(), tmp_path / "venv/bin/python", ROOT / "requirements.lock"
    run(uv, "venv", "--python", sys.executable, "venv", cwd=tmp_path)
    run(uv, "pip", "install", "--python", python, "--constraint", lock, source(tmp_path), cwd=tmp_path)

    home = run(python, "-c", "import sublet; print(sublet.__file__)", cwd=tmp_path)
    assert Path(home).is_relative_to(tmp_path)
    printed = run(python.with_name("sublet"), "demo", "--report", "demo.html", cwd=tmp_path)
    assert "All is done." in printed
    assert "<svg" in (tmp_path / "demo.html").read_text(encoding="utf-8")
