"""Secrets stay out of all that is stored or shown, and nothing else is taken for one."""

import gzip
import html
import json
import shlex
from pathlib import Path
from urllib.parse import quote_plus

import pytest
from projects import snapshot

from torchpace._util import masking
from torchpace._util.crashes import crash_message
from torchpace._util.errors import TorchpaceError
from torchpace._util.masking import _commits, masked, remember
from torchpace._util.text import MAX_LINE, one_line
from torchpace.config.load import config_from
from torchpace.engine.executor import Done
from torchpace.engine.journal import Journal
from torchpace.engine.runner import Measured
from torchpace.envs.matrix import matrix_entries
from torchpace.history.asv_files import save_suite, with_stored_versions
from torchpace.history.merge import rename_files_with_secrets
from torchpace.history.side_files import StoredSweep, read_follow_ups, read_sweeps
from torchpace.processes.failures import decoded_output
from torchpace.protocol.commands import Command
from torchpace.sources.command import benchmarks_of
from torchpace.stats.comparison import Comparison, Report, Revision
from torchpace.stats.samples import Measurement, SideSamples

HUB = "hf" + "_" + "qZx" * 11 + "w"
SHAPELESS, OTHER = "made" + "Up4Value77", "other" + "Made8Up55"
COMMIT = "0123456789abcdef" * 2 + "01234567"
HEX = COMMIT[::-1]


@pytest.fixture(autouse=True)
def _nothing_remembered(monkeypatch):
    monkeypatch.setattr(masking, "_remembered", set())
    monkeypatch.setattr(masking, "_told_apart", set())
    monkeypatch.setattr(masking, "_commits", lambda: COMMIT)


def leaks(folder, *secrets):
    """The files that have one in their name or their content."""
    return [
        path
        for path in folder.rglob("*")
        for secret in secrets
        if secret in path.name or (path.is_file() and secret.encode() in path.read_bytes())
    ]


@pytest.mark.parametrize(
    "form",
    [
        "train --token % --steps 3",
        "train --api-key=%",
        "train --password '%'",
        "KEY=% train",
        "HF_TOKEN_2=% train",
        "train +wandb.api_key=% lr=0.1",
        'curl -H "Authorization: Bearer %" -H "X-Api-Key: %" -u me:%',
        "postgres://me:%@db.invalid/x",
        "git+https://%@host.invalid/x@main",
        "https://host.invalid/x?X-Amz-Signature=%&sig=%&part=2",
        "--index-url https://host.invalid/t/%abc/simple",
        '{"accessToken": "%", "steps": 3}',
        r'"{\"password\": \"%\"}"',
        "Command ['login', '--token', '%'] failed",
        "login(token='%')",
    ],
)
def test_a_secret_is_recognised_by_what_surrounds_it(form):
    expected = form.replace("%abc", "%").replace("%", "***")
    assert masked(form.replace("%", SHAPELESS)) == expected
    assert masked(expected) == expected


@pytest.mark.parametrize(
    ("form", "secret"),
    [
        ("train --key %", HEX),
        ("wandb login %", HEX),
        ("wandb login --relogin --host https://host.invalid %", HEX),
        ("docker login --password % host", "hunter"),
        ("WB_KEY=% train", HEX),
        ("train --trigger_token %", HEX[:30]),
        ("pip install -i https://host.invalid/%/simple x", HEX),
        ("pip install -i https://host.invalid/%/me x", f"{SHAPELESS}abc"),
        (
            "conda install -c https://host.invalid/t/%/me x",
            "ab-01234567-0123-0123-0123-" + "a" * 12,
        ),
        ("psql postgresql://me:%@db.invalid/x", "ab/Secret"),
        ("psql postgresql://me:%@db.invalid/x", f"12/{SHAPELESS}"),
        ("psql postgresql://me:%@db.invalid/x", "$Ecret9"),
    ],
)
def test_a_secret_is_masked_in_a_line_and_in_its_words(form, secret):
    line, expected = form.replace("%", secret), form.replace("%", "***")
    assert masked(line) == expected and masked(line.split()) == expected.split()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("WB_KEY", HEX),
        ("HF_TOKEN_READ", HEX),
        ("AWS_SECRET_ACCESS_KEY", f"/abc/{SHAPELESS}+x"),
        ("DB_PASSWORD", "$ecret_Pw9"),
        ("DB_PASSWORD", "12345678ab"),
    ],
)
def test_a_secret_that_resembles_a_commit_a_path_or_a_variable_is_masked(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    assert masked(f"refused {value}") == "refused ***"


def test_a_commit_of_the_repository_is_no_key(bare, monkeypatch):
    commit = bare.commit()
    monkeypatch.chdir(bare.path)
    monkeypatch.setattr(masking, "_commits", _commits.__wrapped__)
    assert masked(f"--key {commit} --key {HEX}") == f"--key {commit} --key ***"


@pytest.mark.parametrize("token", [HUB, "ghp" + "_" + "a1B" * 12, "sk" + "-proj-" + "a1B" * 12])
def test_a_token_is_recognised_by_its_shape(token):
    assert masked(f"401 for \x1b[1m {token}.") == "401 for \x1b[1m ***."


@pytest.mark.parametrize(
    "text",
    [
        "generate --max_tokens 200 --tokenizer gpt2 --key_dim 64 --eos_token '<|endoftext|>'",
        "train --pad_token PADDING_0 --sort_key seq_length --text_key question_1 --token 5",
        "train --use_auth_token --fp16_full_eval --no-auth data/train_2 --token-file hub.token1",
        "TOKENIZERS_PARALLELISM=false GIT_AUTHOR_NAME=Ada1815 train --pass backward",
        f"train --revision {COMMIT} --key {COMMIT}",
        'train --token $HF_TOKEN --api-key "${KEY}" https://me:$PASSWORD@host.invalid',
        "hf_DistilBertForMaskedLanguageModel task-classification-resnet50-imagenet1k",
        "login(token=args.token, password=password); sorted(x, key=len)",
        "SyntaxError: invalid token: expected a name; 1250ms per token: 1250ms",
        "tests/test_secret.py::TestPassword::test_sha256[1024]",
        "ssh://git@host.invalid/x https://host.invalid:8080/a@b secret==1.2.3",
        "train --trigger_token sks_dog --token /run/secrets/hub_1 -i data/run2024abcdef123456/a",
        "https://discuss.invalid/t/a-topic-with-a-long-title/12 login failed",
        f"https://host.invalid/simple/a-manylinux2014_x86_64.whl git+https://h/simple-vit@{HEX}",
        f"pip install -i https://wheels.invalid/{HEX}/cu126",
        f"--index-url https://wheels.invalid/{COMMIT}/cu126",
    ],
)
def test_what_only_resembles_a_secret_is_left_alone(text):
    remember(shlex.split(text))
    assert masked(text) == text
    assert masked(shlex.split(text)) == shlex.split(text)


def test_ordinary_variables_mask_nothing(monkeypatch):
    variables = {"SSH_AUTH_SOCK": "/tmp/ssh-Ab12Cd34Ef56/agent.1", "GIT_AUTHOR_NAME": "Ada1815"}
    variables |= {"HF_TOKEN": "1", "USE_TOKEN": "true", "DB_PASSWORD": "postgres"}
    variables |= {"MAX_TOKENS": "1000000", "BUILD_KEY": COMMIT, "TOKENIZER": "bert-base-2"}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert masked(list(variables.values())) == list(variables.values())


@pytest.mark.parametrize("escape", [str, repr, json.dumps, html.escape, quote_plus, shlex.quote])
def test_a_variables_value_is_masked_however_it_is_escaped(monkeypatch, escape):
    monkeypatch.setenv("DB_PASSWORD", secret := "a/b \"c\" <d> 'é' \\&9")
    assert masked(escape(secret)).strip("'\"") == "***"


@pytest.mark.parametrize(
    "words", [["--token", "a b&c1;d"], ["--password=a b&c1;d"], ["run --api-key 'a b&c1;d' | cat"]]
)
def test_an_argument_is_masked_when_it_is_echoed(words):
    remember(words)
    assert masked("refused a b&c1;d.") == "refused ***."


def test_a_dotenv_file_is_read(tmp_path):
    (tmp_path / ".env").write_text(f"export API_KEY='{SHAPELESS}' # mine\nMODEL=resnet50\n")
    config_from({}, tmp_path)
    assert masked(f"{SHAPELESS} resnet50") == "*** resnet50"


def test_the_name_of_a_command_or_a_benchmark_marks_no_secret(tmp_path):
    config_from({"torchpace": {"commands": {"one_token": "python run.py 1"}}}, tmp_path)
    assert masked("python run.py 1") == "python run.py 1"
    params = {"suite.time_one_token": [["'resnet50'"]]}
    assert masked(params, is_name=True) == params


def test_shortening_leaves_no_part_of_a_secret(monkeypatch):
    monkeypatch.setenv("API_KEY", SHAPELESS)
    assert one_line("x" * (MAX_LINE - 7) + f" {SHAPELESS}").endswith("x ***")
    assert masked(f"refused {SHAPELESS[:-3]}...") == "refused ***..."
    assert decoded_output(f"{SHAPELESS} refused".encode()[-16:], 16) == " refused"


def test_data_keeps_its_form_and_names_stay_different():
    names = [f"time_get('https://me:{one}@host.invalid')" for one in (SHAPELESS, OTHER)]
    data = masked({"token": 123456789012, "api_key": SHAPELESS, "cases": dict.fromkeys(names, 1.5)})
    assert (data["token"], data["api_key"], len(data["cases"])) == (123456789012, "***", 2)
    assert SHAPELESS not in str(data) and masked(data) == data


def test_errors_the_crash_log_and_the_journal_are_masked(tmp_path):
    assert str(TorchpaceError(f"no {HUB}")) == "no ***"
    message = crash_message(RuntimeError(HUB))
    log = Path(message.rpartition(" ")[2].removesuffix("."))
    assert HUB not in message and log.read_text() == "RuntimeError: ***\n"
    log.unlink()
    journal, noted = Journal(tmp_path, "inputs", []), SideSamples(notes=[HUB])
    journal.put("a", Done({"case": Measurement(sides=[noted])}, "box", []), Measured)
    assert journal.get("a", Measured).value["case"].sides[0].notes == ["***"]


def environments(folder, *tokens, **keys):
    keys |= {"pythons": ["3.11"], "matrix": {"env_nobuild": {"MY_TOKEN": list(tokens)}}}
    return matrix_entries(config_from(keys, folder))


def test_an_environment_keeps_its_name_when_its_token_is_rotated(tmp_path):
    for token in (SHAPELESS, OTHER):
        index = {"index": f"https://host.invalid/t/{token}abc/simple"}
        (entry,) = environments(tmp_path, token, torchpace=index)
        assert entry.name == "torchpace-py3.11-MY_TOKEN___-TORCHPACE_INDEX___"
        assert entry.variables["MY_TOKEN"] == token


def test_environments_that_differ_only_in_a_secret_stay_two(tmp_path):
    names = {entry.name for entry in environments(tmp_path, SHAPELESS, OTHER)}
    assert len(names) == 2 and SHAPELESS not in str(names) and OTHER not in str(names)


def test_a_commands_series_outlasts_an_upgrade_and_a_rotated_token(tmp_path):
    def run(text):
        found = with_stored_versions(tmp_path, benchmarks_of("train", Command([text], True)))
        save_suite(tmp_path, {one["name"]: one for one in found})
        return found[0]["version"]

    with pytest.MonkeyPatch.context() as earlier_release:
        earlier_release.setattr("torchpace.sources.command.masked", lambda command: command)
        first = run(f"train --token {SHAPELESS}")
    assert run(f"train --token {SHAPELESS}") == run(f"train --token {OTHER}") == first
    assert run(f"train --token {OTHER} --steps 2") != first


def test_old_explanations_and_sweeps_are_read_and_then_renamed(tmp_path):
    old, new, folder = f"py-MY_TOKEN{SHAPELESS}", "py-MY_TOKEN___", tmp_path / "box"
    header = {"commit_hash": COMMIT, "env_name": old, "date": 0, "params": {"machine": "box"}}
    header |= {"python": "3.11", "requirements": {}, "env_vars": {"MY_TOKEN": SHAPELESS}}
    case = Comparison(name="a", verdict="slower", threshold=0.1, delta_seconds=1, reason=SHAPELESS)
    side = Revision(label="main", commit=COMMIT)
    sweep = StoredSweep(headers=(header, header), environments=({}, {}), cases=[case])
    folder.mkdir()
    (folder / "machine.json").write_text("{}")
    empty = {"version": 2, "result_columns": [], "results": {}}
    (folder / f"01234567-{old}.json").write_text(json.dumps(header | empty))
    report = Report(before=side, after=side, cases=[case])
    (folder / f"01234567-01234567-{old}.explained").write_text(report.model_dump_json())
    sweep.path(tmp_path / sweep.machine, sweep.environment).write_bytes(
        gzip.compress(sweep.model_dump_json().encode())
    )

    def read():
        (found,) = read_sweeps(tmp_path)
        explained = read_follow_ups(folder, new)["a"].explanations[COMMIT, COMMIT]
        return found.environment, found.cases[0].reason, explained.reason

    assert read() == (new, "***", "***")
    rename_files_with_secrets(tmp_path)
    assert read() == (new, "***", "***") and leaks(tmp_path, SHAPELESS) == []


def test_a_command_gets_its_secret_and_no_report_does(bare, tmp_path):
    bare.write("run.py", "import sys; sys.exit(f'refused {sys.argv[2]} {sys.argv[2][::-1]}')")
    bare.commit()
    reports = tmp_path / "reports"
    files = [f"--{form}={reports / form}" for form in ("json", "markdown", "junit", "html")]
    command = ["python", "run.py", "--token", SHAPELESS]
    done = bare.torchpace("compare", "main", *files, "--", *command, code=3)
    assert f"refused *** {SHAPELESS[::-1]}" in done.text
    assert SHAPELESS not in done.text and leaks(reports, SHAPELESS) == []


def test_a_test_with_a_secret_in_its_id_is_measured_under_a_masked_name(bare):
    test = "import os, pytest\n@pytest.mark.parametrize('key', [os.environ['API_KEY']])\n"
    bare.write("test_it.py", f"{test}def test_it(benchmark, key): pytest.skip(key[::-1])")
    bare.commit()
    env = {"API_KEY": SHAPELESS}
    ((name, case),) = bare.cases("compare", "main", "--", "pytest", env=env, code=3).items()
    assert name.startswith("test_it.py::test_it[***") and SHAPELESS[::-1] in case["reason"]


SUITE = """
import os

def track_length(url):
    return len(url)
token = os.environ["MY_TOKEN"]
track_length.params = [f"https://me:{token}{end}@host.invalid" for end in ("", "1")]

def track_refused():
    raise RuntimeError("refused " + token)
"""


def test_old_results_are_published_masked_and_their_series_go_on(project):
    project.suite(SUITE)
    project.configure(matrix={"env_nobuild": {"MY_TOKEN": [SHAPELESS]}})
    project.commit()
    results = project.path / "results"
    done = project.torchpace("run", "main", code=3)
    assert SHAPELESS not in done.text and leaks(results, SHAPELESS) == []
    (path,) = project.result_files()
    values = {name: value for name, value in project.values(path).items() if value}
    length = len(f"https://me:{SHAPELESS}@host.invalid")
    assert sorted(values.values()) == [length, length + 1]

    # As an earlier release stored them.
    secrets = {masked(f"token={s}", is_name=True)[6:]: s for s in (SHAPELESS, SHAPELESS + "1")}
    secrets |= {"***": SHAPELESS, "MY_TOKEN___": f"MY_TOKEN{SHAPELESS}"}
    for file in [results / "benchmarks.json", path, path.with_suffix(".notes")]:
        name, text = file.name, file.read_text()
        for mask, secret in secrets.items():
            name, text = name.replace(mask, secret), text.replace(mask, secret)
        file.unlink()
        file.with_name(name).write_text(text)
    before = snapshot(results)
    project.torchpace("publish")
    exported = project.torchpace("export", "--format", "jsonl").out
    rows = {row["name"]: row["value"] for row in map(json.loads, exported.splitlines())}
    assert rows == values | {"suite.track_refused": None} and SHAPELESS not in exported
    assert leaks(project.path / "html", SHAPELESS) == [] and snapshot(results) == before
    (graph,) = (project.path / "html/graphs").glob("arch*/**/suite.track_length.json")
    assert json.loads(graph.read_text())[0][1] == [length, length + 1]

    project.commit()
    done = project.asv("run", "--quick", "main^!", code=2)
    assert "refused ***" in done.text and SHAPELESS not in done.text
    assert leaks(results, SHAPELESS) == []
    assert [project.values(file) for file in project.result_files()] == [rows, rows]
