"""From TensorFlow to ONNX."""

import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import tensorflow as tf
import tf2onnx
from onnxruntime import quantization

from .layers import RGB_IMAGE

TRUNK = re.compile(r"^(resne[tx]|inception/|fpn|unet/(resnet|plain|up))|rpn-conv")  # node names


@contextmanager
def _quietly() -> Iterator[None]:
    """The converters write notes to the standard error stream, some from C++, that no setting turns off."""
    stderr = os.dup(2)
    with Path(os.devnull).open("w") as nowhere:
        os.dup2(nowhere.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)


@_quietly()
def to_onnx(graph: tf.types.experimental.PolymorphicFunction) -> bytes:
    model, _ = tf2onnx.convert.from_function(graph, input_signature=[RGB_IMAGE], opset=17)
    for attribute in (attribute for node in model.graph.node for attribute in node.attribute):
        if attribute.s == b"tf_half_pixel_for_nn":  # deprecated in ONNX; for doubling, the two pick the same pixels
            attribute.s = b"asymmetric"
    _let_pooling_pad(model.graph)
    return bytes(model.SerializeToString())


@_quietly()
def to_int8(model: bytes, sample_images: Iterable[np.ndarray]) -> bytes:
    """The trunk in 8 bits, with ranges measured on `sample_images`. The heads keep full precision."""
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder) / "float.onnx", Path(folder) / "int8.onnx"
        # Fold batch normalisation into the convolutions first; left apart, it would stay in floats.
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = str(source)
        onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        quantization.quantize_static(
            source,
            target,
            _Samples(sample_images),
            nodes_to_quantize=[node.name for node in onnx.load(source).graph.node if TRUNK.search(node.name)],
            activation_type=quantization.QuantType.QUInt8,
            per_channel=True,
            reduce_range=True,  # 8-bit weights overflow on processors without VNNI
        )
        return target.read_bytes()


def _let_pooling_pad(graph: onnx.GraphProto) -> None:
    """As a step of its own, the padding before the backbone's pooling takes a sixth of the time of an int8 model."""
    pads = {node.output[0]: node for node in graph.node if node.op_type == "Pad"}
    for pool in [node for node in graph.node if node.op_type == "MaxPool" and node.input[0] in pads]:
        graph.node.remove(pad := pads[pool.input[0]])
        pool.input[0] = pad.input[0]
        pool.attribute.append(onnx.helper.make_attribute("pads", [1, 1, 1, 1]))


class _Samples(quantization.CalibrationDataReader):
    def __init__(self, images: Iterable[np.ndarray]) -> None:
        self._feeds = ({RGB_IMAGE.name: image} for image in images)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._feeds, None)
