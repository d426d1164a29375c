"""The environments that a config describes: their names in asv, and the variables of each."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from asv import environment
from asv.util import sanitize_filename

from .._util.errors import TorchpaceError
from .._util.masking import masked
from .._util.text import digest
from ..config import CONDA_TYPES, ENVIRONMENT_TYPE, Config
from ..config.settings import Settings
from ..protocol import env_vars
from .interpreters import Interpreter

Tagged = dict[tuple[str, str], str]
"""From `build` or `nobuild` and a variable's name to its value."""

THREADS = [env_vars.THREADS, "OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"]
"""They also keep imports from starting threads, which a fork server must not have."""
PRIVATE_RUNNER = "_torchpace_asv_runner"
"""Our asv_runner, under a name that hides nobody's."""


@dataclass(frozen=True)
class MatrixEntry:
    """One of the environments that asv's `pythons` and `matrix` describe, or an existing one."""

    name: str
    python: str
    requirements: Mapping[str, str]
    variables: Mapping[str, str]
    build_variables: Mapping[str, str] = field(default_factory=dict)
    interpreter: Interpreter | None = None


def matrix_entries(config: Config) -> list[MatrixEntry]:
    """The environments of any config, for torchpace's own commands, which build them all alike."""
    # Only where the packages come from the same place may results join asv's own series.
    tool = config.environment_type
    named = tool if tool in ("virtualenv", "uv", *CONDA_TYPES) else ENVIRONMENT_TYPE
    matrix = environment.iter_matrix(tool or "virtualenv", config.pythons, deepcopy(config))
    entries = [matrix_entry(config, named, *environment._parse_matrix_entries(v)) for v in matrix]
    if not entries:
        raise TorchpaceError('asv.conf.json leaves no environment. Check "pythons" and "exclude".')
    return entries


def matrix_entry(
    config: Config, tool: str, python: str, requirements: Mapping[str, str], tagged: Tagged
) -> MatrixEntry:
    tagged = with_identity(config, tagged)
    name = environment.get_env_name(tool, python, requirements, tagged)
    name = masked_environment(name, requirements, environment._untag_env_vars(tagged))
    variables = (environment._untag_env_vars(tagged, build) for build in (False, True))
    return MatrixEntry(name, str(python), requirements, *variables)


def existing_entry(config: Config, interpreter: Interpreter) -> MatrixEntry:
    """As in asv, the matrix doesn't apply, and the interpreter's path stands for its Python."""
    python, tagged = str(interpreter.python), with_identity(config, {})
    name = environment.get_env_name("existing", python.replace(os.sep, "_"), {}, tagged)
    variables = environment._untag_env_vars(tagged)
    return MatrixEntry(masked_environment(name, variables), python, {}, variables, {}, interpreter)


def with_identity(config: Config, tagged: Tagged) -> Tagged:
    identity = identity_variables(config.settings)
    return {**{("nobuild", name): value for name, value in identity.items()}, **tagged}


def masked_environment(name: str, *parts: Mapping[str, Any]) -> str:
    """asv's name for an environment includes its `parts`: the requirements and the variables."""
    for part in parts:
        for item, without in zip(part.items(), masked(dict(part)).items(), strict=False):
            old, new = (sanitize_filename(f"{key}{value or ''}") for key, value in (item, without))
            name = name.replace(old, new)
    return name


def identity_variables(settings: Settings) -> dict[str, str]:
    """Settings that make a different series. asv puts them in the environment's name."""
    variables = {}
    if settings.threads != 1:
        variables[env_vars.THREADS] = str(settings.threads)
    if settings.gpu != 0:
        variables[env_vars.GPU] = str(settings.gpu)
    if settings.optimizer:
        variables[env_vars.OPTIMIZER] = settings.optimizer
    if settings.batch_size:
        variables[env_vars.BATCH_SIZE] = str(settings.batch_size)
    if settings.channels_last:
        variables[env_vars.CHANNELS_LAST] = "1"
    if settings.images:  # its last two names, such as imagenet_train, and so no whole path
        label = "_".join(settings.images.parts[-2:])
        variables[env_vars.DATASET] = re.sub(r"\W", "_", label)
    if settings.index:
        # The end of the path names the build (cpu, cu126), and holds no host or credentials.
        parts = [p for p in urlsplit(settings.index).path.split("/") if p not in ("", "simple")]
        label = "_".join(parts[-2:] if "nightly" in parts[-2:] else parts[-1:]) or "custom"
        variables[env_vars.INDEX] = re.sub(r"\W", "_", label)
    return variables


def data_variables(config: Config) -> dict[str, str]:
    """Where the suite finds the user's images, and where it may keep those that it generates."""
    variables = {env_vars.DATA: str(config.cache_dir / "data")}
    if config.images:
        variables[env_vars.IMAGES] = str(config.images)
    return variables


def asv_variables(config: Config, environment: str) -> dict[str, str]:
    return {
        "ASV": "true",
        "ASV_PROJECT": config.project,
        "ASV_ENV_NAME": environment,
        "ASV_ENV_TYPE": config.environment_type or ENVIRONMENT_TYPE,
    }


def is_opted_in(config: Config) -> bool:
    """Whether asv's own commands run the suite on fixed threads, with a steadied allocator."""
    return config.environment_type == ENVIRONMENT_TYPE


def benchmark_variables(
    config: Config, environment: str, own: Mapping[str, str], scratch: Path
) -> dict[str, str]:
    """All that a suite runs under. `own` are the matrix's, and `scratch` outlasts the command."""
    asked = config.environment_type == "existing" and "threads" in config.settings.model_fields_set
    threads = str(config.settings.threads) if asked else own.get(env_vars.THREADS, "1")
    theirs = own.get("ASV_PYTHONPATH") or os.environ.get("ASV_PYTHONPATH")
    path = os.pathsep.join(filter(None, [str(harness_path(config.cache_dir)), theirs]))
    return {
        **dict.fromkeys(THREADS if asked or is_opted_in(config) else [], threads),
        "CUDA_DEVICE_ORDER": os.environ.get("CUDA_DEVICE_ORDER", "PCI_BUS_ID"),  # nvidia-smi's
        **data_variables(config),
        **own,
        **asv_variables(config, environment),
        "ASV_CONF_DIR": str(config.folder),
        env_vars.MESSAGES: "1",
        "KINETO_LOG_LEVEL": "6",  # the profiler logs each start and stop otherwise
        "TORCHINDUCTOR_CACHE_DIR": str(scratch / "inductor"),
        "PYTHONPATH": path,
        "ASV_PYTHONPATH": path,  # or asv's runner takes PYTHONPATH off sys.path
    }


def harness_path(cache: Path) -> Path:
    own = Path(__file__).resolve().parents[1]
    return _links(cache, {own.name: own, PRIVATE_RUNNER: _folder_of("asv_runner")})


def fallback_path(cache: Path) -> Path:
    """What an asv suite may expect of any environment. `mem_` benchmarks need pympler."""
    return _links(cache, {name: _folder_of(name) for name in ("asv_runner", "pympler")})


def _folder_of(package: str) -> Path:
    spec = find_spec(package)
    assert spec is not None and spec.origin is not None
    return Path(spec.origin).resolve().parent


def _links(cache: Path, packages: Mapping[str, Path]) -> Path:
    """A folder that offers them to another Python, without what is installed beside them."""
    folder = cache / "harness" / digest(ascii(packages), length=12)
    folder.mkdir(parents=True, exist_ok=True)
    for name, path in packages.items():
        with suppress(FileExistsError):
            (folder / name).symlink_to(path)
    return folder
