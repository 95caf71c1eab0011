"""Running an exported model, without TensorFlow."""

import numpy as np
import onnxruntime

from ..boxes import Boxes
from ..detection import Predict
from ..errors import InputError


def onnx_predict(model: bytes) -> Predict:
    """A function that many threads may call at once. Each call keeps to one core: windows divide work best."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.enable_mem_pattern = False  # windows differ in size
    try:
        session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's errors share no other base
        raise InputError(f"model.onnx cannot be loaded; was it copied whole? ({error})") from error

    def predict(rgb: np.ndarray) -> Boxes:
        return Boxes.of(*session.run(["xyxy", "classes", "scores"], {"rgb": rgb}))

    return predict
