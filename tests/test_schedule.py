import pytest

from lib.models.schedule import learning_rate, step_count
from lib.study import load_study


def paper(name):
    return load_study(name, "paper").training


def test_the_glomerulus_rate_drops_after_900_000_steps():
    settings = paper("glomeruli")
    steps = step_count(settings, 4800)
    rates = [learning_rate(settings, step / steps) for step in (0, 899_999, 900_000, steps - 1)]
    assert rates == pytest.approx([3e-4, 3e-4, 3e-5, 3e-5])


def test_the_liver_rate_drops_at_epochs_16_and_22():
    settings = paper("liver")
    assert step_count(settings, 801) == 24 * 101
    rates = [learning_rate(settings, epoch / 24, int(epoch * 2000)) for epoch in (0.125, 1, 15.99, 16, 21.99, 22)]
    assert rates == pytest.approx([0.005, 0.01, 0.01, 0.001, 0.001, 0.0001])


@pytest.mark.parametrize(
    ("scores", "rate"),
    [([], 3e-5), ([0.8] + [0.7] * 4, 3e-5), ([0.8] * 6, 3e-6), ([0.8] * 5 + [0.9] * 5, 3e-5), ([0.8] * 11, 3e-7)],
)
def test_the_epithelium_rate_drops_after_every_five_epochs_with_no_gain(scores, rate):
    assert learning_rate(paper("epithelium"), 0.5, 99, scores) == pytest.approx(rate)


def test_the_default_rate_rises_and_then_falls_to_zero(study):
    shares = [learning_rate(study.training, done) / study.training.learning_rate for done in (0, 0.03, 0.5, 1)]
    assert shares == pytest.approx([0.033, 1, 0.5, 0], abs=0.01)
