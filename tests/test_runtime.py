import onnxruntime
import pytest

from lib.models.card import SHIPPED_DIR, load_model
from lib.models.runtime import CPU, GPU, Predictor


@pytest.mark.parametrize(
    ("installed", "loads", "device"), [([CPU], True, "CPU"), ([GPU, CPU], True, "GPU"), ([GPU, CPU], False, "CPU")]
)
def test_the_gpu_is_taken_if_it_is_installed_and_named_only_if_it_loads(monkeypatch, installed, loads, device):
    class Session:
        def __init__(self, model, options, providers):
            names = [each if isinstance(each, str) else each[0] for each in providers]
            self.get_providers = lambda: names if loads else [CPU]

    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: installed)
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: None)
    monkeypatch.setattr(onnxruntime, "InferenceSession", Session)
    assert Predictor(load_model(SHIPPED_DIR / "glomeruli")[0]).device == device
