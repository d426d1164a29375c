"""The environment variables under which benchmarks run, with the folders on their PYTHONPATH."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import urlsplit

from .._util.text import digest
from ..config import ENVIRONMENT_TYPE, Config
from ..config.settings import Settings
from ..protocol import env_vars

THREADS = [env_vars.THREADS, "OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"]
PRIVATE_RUNNER = "_torchpace_asv_runner"
"""Our asv_runner, under a name that hides nobody's."""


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
    threads = own.get(env_vars.THREADS, "1")
    asked = config.environment_type == "existing" and "threads" in config.settings.model_fields_set
    theirs = own.get("ASV_PYTHONPATH") or os.environ.get("ASV_PYTHONPATH")
    path = os.pathsep.join(filter(None, [str(harness_path(config.cache_dir)), theirs]))
    return {
        **(_thread_variables(threads) if is_opted_in(config) else {}),
        **(_thread_variables(str(config.settings.threads)) if asked else {}),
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


def _thread_variables(threads: str) -> dict[str, str]:
    """They also keep imports from starting threads, which a fork server must not have."""
    return dict.fromkeys(THREADS, threads)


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
