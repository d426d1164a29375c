"""`asv gh-pages`, which commits all that is in the site's folder and then deletes its `.git`.

It is given a folder of its own: the branch as it is, with the new site in place of the old one.
"""

import copy
import shutil
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import asv.plugins.github
from asv.plugins.github import GithubPages

from .._util.errors import TorchpaceError
from .._util.temporary import TemporaryFolder
from ..dashboard.site import copy_site
from ..vcs.git import GitRepo, checkout_root, git
from .publishing import publish

BRANCH = "refs/heads/gh-pages"

_run = GithubPages.run


def install() -> None:
    GithubPages.run = staticmethod(_update_branch)
    asv.plugins.github.Publish = SimpleNamespace(run=lambda conf: None)  # it is published by then


def _update_branch(conf: Any, no_push: bool, rewrite: bool) -> None:
    repo, site = GitRepo(checkout_root(Path())), conf.html_dir
    if f"branch {BRANCH}\n" in git(repo.path, "worktree", "list", "--porcelain"):
        raise TorchpaceError(
            "The branch gh-pages is checked out, so asv can't update it. Run `asv publish -o "
            "FOLDER` on that checkout, and commit and push there."
        )
    publish(conf)
    with TemporaryFolder() as scratch:
        folder = Path(scratch, "gh-pages").resolve()
        if commit := repo.find(BRANCH):
            repo.check_out(commit, folder)
            shutil.rmtree(folder / ".git")
        copy_site(Path(site), folder, "the branch gh-pages")
        if (domain := Path(site, "CNAME")).is_file() and not (folder / domain.name).exists():
            shutil.copy(domain, folder)
        conf = copy.copy(conf)
        conf.html_dir = str(folder)
        _run(conf, no_push=no_push, rewrite=rewrite)
