"""A plain asv benchmark. MXNet's engine runs in threads of its own, so each call waits for it."""

import functools
from typing import Any

import mxnet as mx


@functools.cache  # asv calls `setup` before every timed call
def model_and_images(mode: str) -> tuple[Any, Any]:
    mx.random.seed(0)
    model = mx.gluon.model_zoo.vision.resnet50_v1()
    model.initialize()
    if mode == "hybridized":
        model.hybridize(static_alloc=True, static_shape=True)
    images = mx.nd.random.normal(shape=(2, 3, 64, 64))
    model(images).wait_to_read()  # makes the weights, and the graph
    return model, images


class ResNet50:
    params = [["imperative", "hybridized"]]
    param_names = ["mode"]

    def setup(self, mode: str) -> None:
        self.model, self.images = model_and_images(mode)

    def time_inference(self, mode: str) -> None:
        self.model(self.images)
        mx.nd.waitall()
