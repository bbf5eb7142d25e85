"""Install wum into a new virtual environment outside the checkout, and run it."""

import json
import os
import subprocess
import sys

import pytest

from manual import TUTORIAL, save_block
from support import ROOT, make_visit, require_program

VISITOR_COUNT = 12

ENVIRONMENT = {
    name: value
    for name, value in os.environ.items()
    if not name.startswith(("PYTHON", "GIT_", "VIRTUAL_ENV"))
}


def run_command(*arguments, cwd):
    process = subprocess.run(
        arguments, cwd=cwd, env=ENVIRONMENT, capture_output=True, text=True, timeout=600
    )
    assert process.returncode == 0, process.stderr
    return process.stdout


def run_uv(*arguments, cwd):
    return run_command(os.environ.get("UV") or require_program("uv"), *arguments, cwd=cwd)


class Installation:
    """A directory with a small log, and an environment with only wum and its dependencies."""

    def __init__(self, directory, requirement):
        self.directory = directory
        run_uv("venv", "--python", sys.executable, cwd=directory)
        self.install(requirement)
        visits = (
            make_visit(visitor, "/", "/guide", "/print/guide", start=visitor * 60)
            for visitor in range(VISITOR_COUNT)
        )
        (directory / "access.log").write_text("".join(visits))

    def install(self, requirement):
        run_uv("pip", "install", "--python", ".venv", requirement, cwd=self.directory)

    def run_wum(self, *arguments):
        return run_command(self.directory / ".venv/bin/wum", *arguments, cwd=self.directory)

    def count_views(self, *flags):
        self.run_wum("run", "access.log", *flags)
        pages = json.loads(self.run_wum("export", "pages", "--as", "json"))
        return {row["page"]: row["views"] for row in pages}


@pytest.fixture(scope="module")
def from_wheel(tmp_path_factory):
    directory = tmp_path_factory.mktemp("wheel")
    run_uv("build", "--sdist", "--out-dir", ".", ROOT, cwd=directory)
    run_uv("build", "--wheel", "--out-dir", ".", *directory.glob("*.tar.gz"), cwd=directory)
    return Installation(directory, *directory.glob("*.whl"))


@pytest.fixture(scope="module")
def from_git(tmp_path_factory):
    """An installation from a temporary commit of the working tree, without git-ignored files."""
    directory = tmp_path_factory.mktemp("git")
    repository = directory / "wum.git"
    run_command(require_program("git"), "init", "--bare", repository, cwd=directory)
    git_command = ["git", f"--git-dir={repository}", f"--work-tree={ROOT}"]
    author_flags = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    run_command(*git_command, "add", "--all", cwd=ROOT)
    run_command(
        *git_command,
        *author_flags,
        "commit",
        "--no-gpg-sign",
        "--message",
        "Working tree",
        cwd=ROOT,
    )
    return Installation(directory, f"wum @ git+{repository.as_uri()}")


@pytest.mark.parametrize("fixture_name", ["from_wheel", "from_git"])
def test_an_installed_wum_writes_a_report(fixture_name, request):
    installation = request.getfixturevalue(fixture_name)
    # A pattern needs the grammar files, as the report needs the templates, styles and scripts.
    installation.run_wum("run", "access.log", "--pattern", "/ ... *", "-o", "site.html")
    report = (installation.directory / "site.html").read_text(encoding="utf-8")
    for expected_fragment in ("/print/guide", "<style", "<script", "<svg"):
        assert expected_fragment in report


def test_the_tutorials_package_is_found_and_acts_only_once_selected(from_wheel):
    for block in TUTORIAL:
        if block.file and block.file.startswith("plugins/"):
            save_block(block, from_wheel.directory)
    assert "no-print" not in from_wheel.run_wum("plugins")

    from_wheel.install("./plugins")
    assert "\n  no-print  (wum-no-print 1.0)" in from_wheel.run_wum("plugins")
    expected_view_counts = {"/": VISITOR_COUNT, "/guide": VISITOR_COUNT}
    assert from_wheel.count_views() == expected_view_counts | {"/print/guide": VISITOR_COUNT}
    assert from_wheel.count_views("--add-filter", "no-print") == expected_view_counts
