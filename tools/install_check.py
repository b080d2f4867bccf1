"""Installs a copy of the checkout as a stranger would, with no extra, and runs `quickstart`."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

import click

ROOT = Path(__file__).resolve().parents[1]
#: Each folder of the checkout that is shipped, and where it is installed.
SHIPPED = {"trainer": "trainer", "module_maps": "module_maps", "recipes": "trainer/recipes"}
_NOT_SOURCE = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "dist", "runs")
_LIST_FILES = """
import importlib.metadata, json
print(json.dumps([str(file) for file in importlib.metadata.files("module-map-trainer")]))
"""


@click.command()
@click.argument("ways", nargs=-1, type=click.Choice(["wheel", "sdist", "git"]))
def main(ways: tuple[str, ...]) -> None:
    """Check each of the WAYS to install; by default, all."""
    for way in ways or ("wheel", "sdist", "git"):
        with tempfile.TemporaryDirectory(prefix="modmap-install-") as name:
            source = shutil.copytree(ROOT, Path(name, "source"), ignore=_NOT_SOURCE)
            expected = shipped_files(source)
            scripts = install(package(way, source), Path(name, "environment"))
            shutil.rmtree(source)  # So that nothing can be found there.
            check_files(scripts, expected)
            check_commands(scripts)
        click.echo(f"{way}: all {len(expected)} files are installed, and quickstart trains")


def shipped_files(source: Path) -> set[str]:
    return {
        f"{installed}/{file.relative_to(source / folder)}"
        for folder, installed in SHIPPED.items()
        for file in (source / folder).rglob("*")
        if file.is_file()
    }


def package(way: str, source: Path) -> str:
    """What to give to `pip install`."""
    if way == "git":
        git = ["git", "-c", "user.name=check", "-c", "user.email=check@localhost"]
        for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Copy"]):
            run(*git, *command, cwd=source)
        return f"git+{source.as_uri()}"
    run(sys.executable, "-m", "build", cwd=source)  # The sdist, and the wheel from that.
    (built,) = (source / "dist").glob("*.whl" if way == "wheel" else "*.tar.gz")
    return str(built)


def install(requirement: str, environment: Path) -> Path:
    venv.create(environment, with_pip=True)
    pip = environment / "bin" / "pip"
    run(
        pip, "install", "--no-compile", "-c", ROOT / "constraints.txt", requirement, cwd=environment
    )
    return environment / "bin"


def check_files(scripts: Path, expected: set[str]) -> None:
    listed = json.loads(run(scripts / "python", "-c", _LIST_FILES, cwd=scripts.parent))
    installed = {file for file in listed if ".dist-info/" not in file and "bin/modmap" not in file}
    if installed != expected:
        missing, extra = sorted(expected - installed), sorted(installed - expected)
        raise click.ClickException(f"not installed: {missing}; installed besides: {extra}")
    if not any(file.endswith("/LICENSE") for file in listed):
        raise click.ClickException("the licence isn't installed")


def check_commands(scripts: Path) -> None:
    modmap, work = scripts / "modmap", scripts.parents[1] / "work"
    work.mkdir()
    run(modmap, "run", "quickstart", cwd=work)
    run(modmap, "schema", cwd=work)  # It imports every built-in.
    run(modmap, "new", "model", "my_net", cwd=work)
    if not (work / "runs/quickstart/report.html").is_file():
        raise click.ClickException("quickstart wrote no report")


def run(*command: str | Path, cwd: Path) -> str:
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    if done.returncode:
        shown = " ".join(map(str, command))
        raise click.ClickException(f"`{shown}` failed:\n{done.stdout}{done.stderr}")
    return done.stdout


if __name__ == "__main__":
    main()
