"""`[tool.uv.sources]`. The index has a namesake of each dependency, which must never be used."""

import pytest
from projects import Project, add_wheel, package

SUITE = "def track_size():\n    import inner\n    return inner.SIZE\n"


@pytest.fixture
def place(project, tmp_path):
    add_wheel(tmp_path / "index", "inner", "9", {"inner.py": "SIZE = 7"})
    add_wheel(tmp_path / "index", "public", "1", {"public.py": ""}, requires=["inner"])
    project.settings(index=(tmp_path / "index").as_uri())
    project.suite(SUITE)
    return project


def sizes(place, write):
    for size in (1, 2):
        write(f"SIZE = {size}")
        place.commit()
    (case,) = place.report("compare", "HEAD~", "HEAD", code=1)["cases"]
    return case["before"], case["after"]


@pytest.mark.parametrize(
    "source",
    [
        '{path = "libs/in ner"}',
        '{path = "libs/in ner", editable = true}',
        '{workspace = true}\n[tool.uv.workspace]\nmembers = ["libs/*"]',
    ],
    ids=["path", "editable", "workspace"],
)
def test_a_local_dependency_is_that_of_each_revision_also_for_who_else_needs_it(place, source):
    package(place, ".", "toy", ["inner", "public"], f"[tool.uv.sources]\ninner = {source}")
    assert sizes(place, lambda code: package(place, "libs/in ner", "inner", code=code)) == (1, 2)
    assert "Installing" not in place.last.err.partition("Building")[2].partition("Building")[2]


def test_a_member_inherits_the_workspaces_sources_and_a_dependency_has_its_own(place):
    place.write(
        "pyproject.toml",
        '[tool.uv.workspace]\nmembers = ["app", "middle"]\n'
        "[tool.uv.sources]\nmiddle = {workspace = true}",
    )
    package(place, "app", "toy", ["middle"])
    package(place, "middle", "middle", ["inner"], '[tool.uv.sources]\ninner = {path = "../deep"}')
    place.configure(repo_subdir="app")
    assert sizes(place, lambda code: package(place, "deep", "inner", code=code)) == (1, 2)


def test_a_dependency_from_git_is_taken_at_its_revision(place, tmp_path):
    upstream = Project(tmp_path / "upstream")
    upstream.git("init", "--quiet")

    def write(code):
        package(upstream, ".", "inner", code=code)
        source = f'{{git = "{upstream.path.as_uri()}", rev = "{upstream.commit()}"}}'
        package(place, ".", "toy", ["inner"], f"[tool.uv.sources]\ninner = {source}")

    assert sizes(place, write) == (1, 2)


def test_a_dependency_comes_from_the_index_that_it_names(place, tmp_path):
    def write(code):
        add_wheel(own := tmp_path / code[-1], "inner", "1", {"inner.py": code})
        index = f'[[tool.uv.index]]\nname = "own"\nurl = "{own.as_uri()}"\nexplicit = true'
        source = f'[tool.uv.sources]\ninner = {{index = "own"}}\n{index}'
        package(place, ".", "toy", ["inner", "public"], source)

    assert sizes(place, write) == (1, 2)


@pytest.mark.parametrize(
    ("needs", "source", "message"),
    [
        (["inner"], '{index = "own"}', "inner was not found"),
        (["inner"], '{path = "../outside"}', "outside"),
        ([], '{path = "libs/inner"}', "not among the [project] dependencies"),
    ],
)
def test_a_source_that_cannot_be_honoured_is_refused(place, needs, source, message):
    index = '[[tool.uv.index]]\nname = "own"\nurl = "file:///own"\nexplicit = true'
    package(place, ".", "toy", needs, f"[tool.uv.sources]\ninner = {source}\n{index}")
    place.settings(requirements=["inner"])
    assert message in place.torchpace("list", code=3).text
