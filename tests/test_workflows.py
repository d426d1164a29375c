"""The steps of the GitHub workflows, run as a runner would."""

import json
import os
import subprocess
import sys

import pytest
import yaml
from projects import BIN, Project

GH = """#!{python}
import json, pathlib, sys
with open("calls", "a") as calls:
    print(json.dumps(sys.argv[1:]), file=calls)
if sys.argv[1] == "run":
    pathlib.Path("report").mkdir()
    pathlib.Path("report/summary.md").write_text("1 slower $(touch ran)")
elif "--paginate" in sys.argv:
    print(7 if sys.argv[3].endswith("pulls") else {comment!r})
"""


def step(project, workflow, name):
    path = project.path / ".github" / "workflows" / f"torchpace-{workflow}.yml"
    (job,) = yaml.safe_load(path.read_text())["jobs"].values()
    return next(one["run"] for one in job["steps"] if one.get("name") == name)


def run(script, folder, programs, **variables):
    variables = {**os.environ, **variables, "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"}
    return subprocess.run(["bash", "-ec", script], cwd=folder, env=variables).returncode


def test_with_a_url_as_repo_the_gate_measures_the_pull_request(project, tmp_path):
    project.configure(repo=(tmp_path / "upstream.git").as_uri())
    project.commit()
    project.git("clone", "--quiet", "--bare", ".", tmp_path / "upstream.git")
    project.torchpace("init", "--github")
    merge = project.costs(a=2.0, b=1.0)
    gate = step(project, "gate", "Compare with the base branch")
    variables = {"ASV_CONFIG": "asv.conf.json", "RUNNER_TEMP": str(tmp_path)}
    assert run(f"{gate} -b \"'a'\"", project.path, BIN, **variables) == 1
    report = json.loads((tmp_path / "torchpace" / "report.json").read_text())
    assert report["after"]["commit"] == merge


def test_no_gate_is_written_for_the_code_of_another_repository(project, tmp_path):
    (other := Project.without_config(tmp_path / "other")).commit(message="another")
    project.configure(repo=other.path.as_uri())
    assert "No gate is written" in project.torchpace("init", "--github").text
    assert [path.name for path in project.path.glob(".github/*/*")] == ["torchpace-nightly.yml"]


def test_the_runner_gets_every_python_and_a_source_that_forks_can_read(project):
    project.configure(pythons=["3.10"])
    project.torchpace("init", "--github", "--source", "git+https://example.invalid/own")
    text = (project.path / ".github/workflows/torchpace-gate.yml").read_text()
    assert '"3.10\\n{}.{}"'.format(*sys.version_info) in text
    assert "git+https://example.invalid/own" in text and "vars." not in text


def test_a_source_with_a_token_is_refused_before_anything_is_written(project):
    source = "https://me:{}@host.invalid/x.whl"
    said = project.torchpace("init", "--github", "--source", source.format("made4Up"), code=2).text
    assert "repository secret" in said and not (project.path / ".github").exists()
    for reference in (source.format("${{ secrets.TOKEN }}"), "${{ secrets.TORCHPACE_SOURCE }}"):
        project.torchpace("init", "--github", "--source", reference)


@pytest.mark.parametrize(
    ("comment", "target"), [("", "repos/own/issues/7/comments"), (9, "repos/own/issues/comments/9")]
)
def test_one_comment_is_made_and_then_kept_up_to_date(project, tmp_path, comment, target):
    project.torchpace("init", "--github")
    (tmp_path / "gh").write_text(GH.format(python=sys.executable, comment=comment))
    (tmp_path / "gh").chmod(0o755)
    script = step(project, "comment", "Write the comment")
    assert run(script, tmp_path, tmp_path, GH_REPO="own", MARK="<!-- torchpace -->") == 0
    calls = map(json.loads, (tmp_path / "calls").read_text().splitlines())
    assert [call[-3] for call in calls if "--field" in call] == [target]
    body = (tmp_path / "comment.md").read_text()
    assert body.startswith("<!-- torchpace -->") and body.endswith("1 slower $(touch ran)")
