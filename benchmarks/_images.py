"""A folder of images, one sub-folder a class: the user's own, or JPEGs that are generated once."""

import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

import torch
from torch.nn import functional
from torchvision.transforms.functional import to_pil_image

CLASSES, EACH = 8, 16


def image_folder() -> Path:
    if own := os.environ.get("TORCHPACE_IMAGES"):
        if not Path(own).is_dir():
            raise FileNotFoundError(f"{own} is no folder; correct the `images` setting")
        return Path(own)
    data = Path(os.environ.get("TORCHPACE_DATA") or Path.home() / ".cache/torchpace/data")
    folder = data / "jpegs-1"
    if not folder.is_dir():
        data.mkdir(parents=True, exist_ok=True)
        scratch = Path(tempfile.mkdtemp(dir=data))
        try:
            _generate(scratch)
            with suppress(OSError):  # another process was quicker
                scratch.rename(folder)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
    return folder


def _generate(folder: Path) -> None:
    """Of ImageNet's usual size, and with detail at several scales, so they decode like photos."""
    generator = torch.Generator().manual_seed(0)
    for number in range(CLASSES * EACH):
        image = torch.full((1, 3, 375, 500), 0.5)
        for grain, strength in ((64, 0.2), (8, 0.08), (2, 0.04)):
            noise = torch.randn(1, 3, 375 // grain, 500 // grain, generator=generator)
            image += strength * functional.interpolate(noise, (375, 500), mode="bilinear")
        path = folder / f"class{number % CLASSES}" / f"{number}.jpg"
        path.parent.mkdir(exist_ok=True)
        to_pil_image(image[0].clamp(0, 1)).save(path, quality=90)
