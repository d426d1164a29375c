"""The environment variables under which benchmarks run."""

import hashlib
import re
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from ..config.settings import Settings

_MALLOC = [
    # Tensors are aligned, and the scraps cut off to align them go to these two caches. There
    # they keep a freed tensor's block from being used again, so the heap grows on random calls.
    "tcache_count=0",
    "mxfast=0",
    # Huge pages. How scattered its small ones happen to be moves a process's copies by 5%.
    "hugetlb=1",
]


def identity_variables(settings: Settings) -> dict[str, str]:
    """Settings that make a different series. asv puts them in the environment's name."""
    variables = {}
    if settings.threads != 1:
        variables["TORCHPACE_THREADS"] = str(settings.threads)
    if settings.gpu != 0:
        variables["TORCHPACE_GPU"] = str(settings.gpu)
    if settings.optimizer:
        variables["TORCHPACE_OPTIMIZER"] = settings.optimizer
    if settings.batch_size:
        variables["TORCHPACE_BATCH_SIZE"] = str(settings.batch_size)
    if settings.channels_last:
        variables["TORCHPACE_CHANNELS_LAST"] = "1"
    if settings.images:  # its last two names, such as imagenet_train, and so no whole path
        label = "_".join(settings.images.parts[-2:])
        variables["TORCHPACE_DATASET"] = re.sub(r"\W", "_", label)
    if settings.index:
        # The end of the path names the build (cpu, cu126), and holds no host or credentials.
        parts = [p for p in urlsplit(settings.index).path.split("/") if p not in ("", "simple")]
        label = "_".join(parts[-2:] if "nightly" in parts[-2:] else parts[-1:]) or "custom"
        variables["TORCHPACE_INDEX"] = re.sub(r"\W", "_", label)
    return variables


def data_variables(settings: Settings) -> dict[str, str]:
    """Where the suite finds the user's images, and where it may keep those that it generates."""
    variables = {"TORCHPACE_DATA": str(settings.cache_path / "data")}
    if settings.images:
        variables["TORCHPACE_IMAGES"] = str(settings.images.expanduser().absolute())
    return variables


def harness_variables(cache: Path, environment: Path) -> dict[str, str]:
    """What the harness needs in any environment. None of it changes a timing."""
    harness = str(_harness_path(cache))
    return {
        "TORCHPACE_MESSAGES": "1",
        "KINETO_LOG_LEVEL": "6",  # the profiler logs each start and stop otherwise
        "TORCHINDUCTOR_CACHE_DIR": str(environment / "inductor"),
        "PYTHONPATH": harness,
        "ASV_PYTHONPATH": harness,  # or asv's runner takes PYTHONPATH off sys.path
    }


def steady_variables(threads: str) -> dict[str, str]:
    """What makes a process repeatable. It changes timings, so a config has to opt in."""
    return {
        "TORCHPACE_THREADS": threads,
        # Also keeps imports from starting threads, which a fork server must not have.
        **dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], threads),
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",  # number the GPUs as nvidia-smi does
        # By default glibc hands freed memory back or keeps it depending on what a process did
        # before, so one call takes no page fault in one process and thousands in the next.
        # These keep what it keeps at best: every block under its largest threshold, 32 MiB.
        "MALLOC_MMAP_THRESHOLD_": str(32 * 2**20),
        "MALLOC_TRIM_THRESHOLD_": str(2**36),
        "GLIBC_TUNABLES": ":".join(f"glibc.malloc.{setting}" for setting in _MALLOC),
    }


def _harness_path(cache: Path) -> Path:
    """A folder that offers this package, and none of the packages installed beside it."""
    package = Path(__file__).resolve().parents[1]
    folder = cache / "harness" / hashlib.sha256(bytes(package)).hexdigest()[:12]
    folder.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):
        (folder / package.name).symlink_to(package)
    return folder
