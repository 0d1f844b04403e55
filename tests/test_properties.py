"""What must hold of any fit, on a few random studies. ``benchmarks/properties.py`` runs many more."""

import pytest
from properties import PROPERTIES, check, claims, draw


@pytest.mark.parametrize("seed", [0, 2, 6, 7, 8, 11, 20, 23])
def test_every_property_holds(seed):
    case = draw(seed)
    for holds in PROPERTIES:
        check(case, holds)


def test_a_headline_is_read_whole():
    found = claims(
        "Across 9 tasks (g), the effect of x on y depends on h. Overall, y falls with x and z, and differs by f. "
        "The data do not establish the interaction z × f, or an effect of w."
    )
    wanted = {"xh": "some", "x": -1, "z": -1, "f": "some", "zf": "none", "w": "none"}
    assert found == {frozenset(names): claim for names, claim in wanted.items()}
