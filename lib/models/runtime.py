"""Running an exported model, without TensorFlow."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnxruntime

from ..boxes import Boxes
from ..errors import InputError


def onnx_predict(model: bytes) -> Callable[[np.ndarray], Any]:
    """From RGB to a detector's boxes, or to a U-Net's probabilities.

    A function that many threads may call at once. Each call keeps to one core: windows divide work best.
    """
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.enable_mem_pattern = False  # windows differ in size
    try:
        session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's errors share no other base
        raise InputError(f"model.onnx cannot be loaded; was it copied whole? ({error})") from error

    if session.get_outputs()[0].name == "probability":
        return lambda rgb: session.run(None, {"rgb": rgb})[0]
    return lambda rgb: Boxes.of(*session.run(["xyxy", "classes", "scores"], {"rgb": rgb}))
