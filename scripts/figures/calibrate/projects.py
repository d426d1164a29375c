"""The cases, which were chosen before any was measured, and the projects that hold them."""

from pathlib import Path

from ..lab import Lab

BUNDLED = {
    "time_forward": ["cudnn", "py", "linear", "softmax", "transpose_copy"],
    "time_backward": ["mnist_cnn", "embedding"],
    "time_inference": ["resnet18"],
    "time_train_step": ["dlrm", "r3d_18"],
}
HOOK = """
import planted
from torchpace.bench import ModelBenchmark

for name in ("time_forward", "time_backward", "time_inference", "time_train_step"):
    setattr(ModelBenchmark, name, planted.slowed(getattr(ModelBenchmark, name)))
del ModelBenchmark
"""
PLANTED = {"base": 0, "same": 0, "plus1": 0.01, "plus5": 0.05, "plus15": 0.15, "plus20": 0.2}


def template(name: str) -> str:
    return Path(__file__).with_name(f"{name}.py.txt").read_text()


def bundled(path: Path) -> Lab:
    """Ten cases of this repository's suite, under its config."""
    place = _new(path / "bundled")
    place.with_suite()
    place.write("benchmarks/__init__.py", HOOK)
    preset = [
        {"benchmark": name, "model": models, "device": "cpu", "mode": "eager"}
        | {"size": "small", "precision": "fp32"}
        for name, models in BUNDLED.items()
    ]
    place.configure(presets={"default": preset})
    return _with_slowdowns(place)


def plain(path: Path, suite: str) -> Lab:
    """A project whose config has no word of torchpace."""
    place = _new(path / suite)
    place.with_own_suite(template(f"{suite}_suite"))
    place.with_plain_config()
    return place if suite == "lone" else _with_slowdowns(place)


def _new(path: Path) -> Lab:
    path.mkdir()
    place = Lab(path)
    place.with_history()
    return place


def _with_slowdowns(place: Lab) -> Lab:
    for tag, share in PLANTED.items():
        place.write("planted.py", template("planted").format(share=share))
        place.commit(tag)
    return place
