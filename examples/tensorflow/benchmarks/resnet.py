"""A plain asv benchmark. Importing TensorFlow is safe before a fork; running anything is not."""

import functools
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf


@functools.cache  # asv calls `setup` before every timed call
def inference() -> Callable[[], Any]:
    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    model = keras.applications.ResNet50(weights=None, input_shape=(64, 64, 3))
    images = tf.constant(np.random.default_rng(0).normal(size=(2, 64, 64, 3)), tf.float32)
    graph = tf.function(lambda x: model(x, training=False))
    graph(images)  # traces and optimizes
    return lambda: graph(images).numpy()


class ResNet50:
    def setup(self) -> None:
        self.call = inference()

    def time_inference(self) -> None:
        self.call()
