import numpy as np
import pytest

from lib.errors import InputError
from lib.stains import FIXED_VECTORS, estimate_stains, fixed_stains, given_stains, optical_density, separate

HAEMATOXYLIN, EOSIN, DAB = (
    np.divide(v, np.linalg.norm(v)) for v in ((0.55, 0.76, 0.33), (0.2, 0.93, 0.3), (0.3, 0.55, 0.8))
)


def mixture(first, second, first_share):
    rng = np.random.default_rng(0)
    amounts = rng.uniform(0.2, 1.2, (9000, 2)) * (rng.random((9000, 2)) < (first_share, 0.6))
    return amounts @ [first, second] + rng.normal(0, 0.005, (9000, 3)), amounts


def test_density_is_zero_on_glass_and_adds_up():
    density = optical_density(np.array([[[199, 199, 199], [99, 49, 255]]], np.uint8), np.full(3, 199))
    assert density[0] == pytest.approx(np.log([[1, 1, 1], [2, 4, 1]]), abs=1e-5)


@pytest.mark.parametrize("method", ["macenko", "nmf"])
@pytest.mark.parametrize("nuclei_share", [0.06, 0.9])
@pytest.mark.parametrize(("name", "counterstain"), [("E", EOSIN), ("DAB", DAB)])
def test_known_stains_are_recovered_with_haematoxylin_first(method, nuclei_share, name, counterstain):
    density, amounts = mixture(HAEMATOXYLIN, counterstain, nuclei_share)
    stains = estimate_stains(density, method)
    assert (stains.names, stains.source) == (("H", name), method)
    assert stains.vectors == pytest.approx(np.array([HAEMATOXYLIN, counterstain]), abs=0.05)
    assert np.abs(separate(density, stains.vectors) - amounts).mean() < 0.06


def test_glass_and_a_single_stain_get_the_fixed_vectors_and_say_so():
    assert estimate_stains(np.zeros((5000, 3))).source == "fixed: too little stained tissue"
    single = estimate_stains(mixture(HAEMATOXYLIN, HAEMATOXYLIN, 0.5)[0])
    assert single.source == "fixed: one stain only"
    assert single.vectors[0] == pytest.approx(FIXED_VECTORS["H"], abs=0.001)


def test_the_users_vectors():
    assert str(given_stains("0 0,6 0.8  3 0 4")) == "H 0.000 0.600 0.800, DAB 0.600 0.000 0.800 (given)"
    for text in ("1 2 3", "1 2 3 2 4 6", "0 0 0 1 1 1", "red"):
        with pytest.raises(InputError, match="stain vectors"):
            given_stains(text)


def test_a_tile_of_one_stain_keeps_its_amounts_under_its_slides_vectors():
    vectors = fixed_stains("E").vectors
    stroma = np.linspace(0.2, 0.9, 50, dtype=np.float32)[:, None] * vectors[1]
    assert separate(stroma, vectors) == pytest.approx(
        np.column_stack([np.zeros(50), np.linspace(0.2, 0.9, 50)]), abs=1e-5
    )
