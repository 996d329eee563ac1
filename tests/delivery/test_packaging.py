"""Nightschool installed as users install it, outside the checkout."""

import os
import pwd
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import pytest

from tests.harness import ROOT

SYSTEM_PYTHON = Path("/usr/bin/python3")
MINED_FIX = 'The best: On the error "'
pytestmark = pytest.mark.skipif(
    not (shutil.which("uv") and (ROOT / ".git").exists()), reason="needs uv and a git checkout"
)


def run(*command, code=0, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == code, done.stdout + done.stderr
    return done.stdout + done.stderr


def squeezed(text):
    return " ".join(text.split())


@pytest.fixture(scope="module")
def outside():
    """A folder that any user can reach, with a git repository of the working tree and a wheel built from it."""
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        folder, source = Path(name), Path(name, "source")
        folder.chmod(0o755)
        for file in run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).splitlines():
            (source / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / file, source / file, follow_symlinks=False)
        for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "test"]):
            run("git", "-c", "user.name=test", "-c", "user.email=test@example.com", *arguments, cwd=source)
        run("uv", "build", "--python", sys.executable, "--out-dir", folder, source)
        yield folder


def install(environment, requirement, python=sys.executable):
    run("uv", "venv", "--allow-existing", "--python", python, environment)
    run("uv", "pip", "install", "--compile-bytecode", "--python", environment, requirement)
    return environment / "bin"


def test_the_wheel_holds_the_whole_tree_under_one_name(outside):
    with zipfile.ZipFile(next(outside.glob("*.whl"))) as wheel:
        packed = {name for name in wheel.namelist() if ".dist-info/" not in name}
    tree = set()
    for folder, _, files in os.walk(outside / "source" / "nightschool", followlinks=True):
        tree |= {str(Path(folder, file).relative_to(outside / "source")) for file in files}
    assert packed == tree


def test_from_a_git_url_the_base_is_light_and_the_server_extra_runs_the_demo(outside):
    url = f"git+{(outside / 'source').as_uri()}"
    programs = install(outside / "from-git", f"nightschool @ {url}")
    installed = run("uv", "pip", "freeze", "--python", programs / "python").lower()
    assert [name for name in ("psycopg", "prefect", "numpy", "sqlalchemy") if name in installed] == ["psycopg"]
    assert "[server]" in run(programs / "nightschool", "demo", code=1)
    run(
        programs / "python",
        "-c",
        "import nightschool, sys; nightschool.Recorder('a'); assert 'psycopg' not in sys.modules",
    )

    install(outside / "from-git", f"nightschool[server] @ {url}")
    kept = outside / "kept"
    assert MINED_FIX in squeezed(run(programs / "nightschool", "demo", "--days", "4", "--keep", kept, cwd=outside))
    assert "premium" in run(
        programs / "nightschool", "routing", "show", env=os.environ | {"NIGHTSCHOOL_HOME": str(kept)}
    )


def test_from_a_wheel_an_ordinary_user_runs_the_demo_and_the_service(outside):
    options, python = {"cwd": outside, "env": {"PATH": os.defpath, "HOME": str(outside / "user")}}, sys.executable
    (outside / "user").mkdir()
    if os.geteuid() == 0:
        modern = "import sys; sys.exit(sys.version_info < (3, 11))"
        if not SYSTEM_PYTHON.exists() or subprocess.call([SYSTEM_PYTHON, "-c", modern]):
            pytest.skip("as root, this needs a system Python of 3.11 or later that other users can run")
        user, python = pwd.getpwnam("nobody"), SYSTEM_PYTHON
        os.chown(outside / "user", user.pw_uid, user.pw_gid)
        options |= {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
    command = install(outside / "from-wheel", f"{next(outside.glob('*.whl'))}[server]", python) / "nightschool"
    assert MINED_FIX in squeezed(run(command, "demo", **options))
    try:
        assert "Nightschool is up" in run(command, "up", "--detach", "--port", "0", **options)
        run(command, "doctor", **options)
    finally:
        assert run(command, "down", **options) == "Nightschool is down.\n"
