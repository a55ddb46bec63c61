"""Régie as a user gets it: installed by pip outside the checkout, on a machine with no Redis and no Postgres."""

import os
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

from tests.support.dev import Dev
from tests.support.project import ROOT
from tests.support.waiting import eventually

USERS_FILES = {
    "shared.py": "GREETING = 'Bonjour'",
    "worker/__init__.py": "NAME = 'my own worker'",
    "agents.py": '''
import shared, worker
from regie import Agent, tool

@tool(show_result=True)
def hello() -> str:
    """Greet."""
    return f"{shared.GREETING} from {worker.NAME}"

mine = Agent("mine", tools=[hello])
''',
}

pytestmark = pytest.mark.timeout(600)


def run(*command, **options):
    return subprocess.run([*map(str, command)], check=True, stdout=subprocess.PIPE, text=True, **options).stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A git repository of the working tree as it is."""
    folder = tmp_path_factory.mktemp("repository")
    for name in run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false")
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-m", "Copy"]):
        run(*git, *arguments, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder, cwd=repository)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    """The variables of a machine that has curl, no redis-server, and nothing in its cache."""
    home = tmp_path_factory.mktemp("home")
    (home / "curl").symlink_to(shutil.which("curl"))
    return {"PATH": str(home), "XDG_CACHE_HOME": str(home / "cache")}


def install(source, venv, *, borrow_libraries=False):
    """Into an empty environment, which gets only what Régie declares. Borrowing this one's saves a minute."""
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    python, packages = venv / "bin" / "python", Path(sysconfig.get_path("purelib", vars={"base": venv}))
    options = ["--constraint", ROOT / "requirements.txt"]
    if borrow_libraries:
        (packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
        options = ["--no-deps", "--no-build-isolation", "--ignore-installed"]
    run(sys.executable, "-m", "pip", "--python", python, "install", *options, source, cwd=venv)
    assert run(python, "-c", "import regie; print(regie.__file__)", cwd=venv).startswith(f"{packages}{os.sep}")
    return [str(venv / "bin" / "regie")]


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "mon projet (é)"
    for name, text in USERS_FILES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def test_the_wheel_has_every_file_of_the_packages(repository, wheel):
    kept = run("git", "ls-files", "shared", "gateway", "worker", cwd=repository).splitlines()
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}

    assert packed == {name.partition("/")[2] for name in kept}
    for part in ("regie/live/lua/lib/", "regie/db/migrations/versions/", "regie_gateway/console/"):
        assert any(name.startswith(part) for name in packed)


def test_from_a_wheel_it_serves_a_users_agent_and_keeps_its_data_through_kill_9(wheel, machine, project, tmp_path):
    regie = install(wheel, tmp_path / "venv")

    with Dev(project, "agents.py", regie=regie, **machine) as first, first.ready().api() as api:
        assert "Bonjour from my own worker" in first.paste_curl_line()
        assert any(process.exe().startswith(machine["XDG_CACHE_HOME"]) for process in first.family())
        assert "<html" in api.get("/console", follow_redirects=True).text.lower()
        assert api.ask("Remember me", agent="mine", thread_id="kept").done["status"] == "completed"
        before = api.thread("kept")

        first.process.kill()
        eventually(lambda: not first.family())
        with Dev(project, "agents.py", regie=regie, port=first.port, **machine) as second:
            second.ready()
            assert api.thread("kept") == before
            assert api.ask("And again", agent="mine", thread_id="kept").done["status"] == "completed"
            assert second.press_ctrl_c() == 0
            assert second.family() == []


def test_from_a_git_url_it_serves_the_demo(repository, machine, project, tmp_path):
    regie = install(f"git+{repository.as_uri()}", tmp_path / "venv", borrow_libraries=True)

    with Dev(project, regie=regie, **machine) as dev:
        assert '"status":"completed"' in dev.ready().paste_curl_line()
        assert dev.key.split("_")[1] in dev.command("keys", "list")
        with Dev(project, regie=regie, **machine) as second:
            assert second.process.wait(60) == 1
            assert "Another `regie dev` is using .regie" in second.output
        assert dev.press_ctrl_c() == 0
        assert dev.family() == []
