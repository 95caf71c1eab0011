"""Running an exported model, without TensorFlow."""

from contextlib import nullcontext
from functools import lru_cache
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
import onnxruntime

from ..boxes import Boxes
from ..errors import InputError
from ..files import fingerprint
from ..parallel import CORE_COUNT

GPU, CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
LARGE_MODEL_BYTES = 90e6  # such a network takes gigabytes for a window


class Predictor:
    """From RGB to a detector's boxes, or to a U-Net's probabilities. Many threads may call it at once.

    Each call keeps to one core, since windows divide work best. A large network takes all cores for one window.
    """

    def __init__(self, model: bytes) -> None:
        is_large = len(model) > LARGE_MODEL_BYTES
        providers: list[object] = [CPU]
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = CORE_COUNT if is_large else 1
        options.enable_mem_pattern = False  # windows differ in size
        options.log_severity_level = 3  # errors only: its warnings are about graphs, which users cannot mend
        if GPU in onnxruntime.get_available_providers():
            onnxruntime.preload_dlls()
            providers.insert(0, (GPU, {"cudnn_conv_algo_search": "HEURISTIC"}))  # or each new size is tried out first
        try:
            self._session = onnxruntime.InferenceSession(model, options, providers=providers)
        except Exception as error:  # ONNX Runtime's errors share no other base
            raise InputError(f"model.onnx cannot be loaded; was it copied whole? ({error})") from error
        self.device = "GPU" if GPU in self._session.get_providers() else "CPU"  # the GPU's libraries may not load
        self._turn = Lock() if is_large or self.device == "GPU" else nullcontext()

    def __call__(self, rgb: np.ndarray) -> Any:
        with self._turn:
            if self._session.get_outputs()[0].name == "probability":
                return self._session.run(None, {"rgb": rgb})[0]
            return Boxes.of(*self._session.run(["xyxy", "classes", "scores"], {"rgb": rgb}))


@lru_cache(maxsize=1)
def predictor_in(model_dir: Path, digest: str) -> Predictor:
    """Loaded once in each process, be it this one or a cluster's worker."""
    if fingerprint(model := (model_dir / "model.onnx").read_bytes()) != digest:
        raise InputError(f"the model in {model_dir} has changed since this step began")
    return Predictor(model)
