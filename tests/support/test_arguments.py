from decimal import Decimal

import pytest

import rxnlang
from rxnlang.support.arguments import even_grid


@pytest.mark.parametrize("end", ["10", "0.7", "3e-9", "86400", "123.456", "1e30", "7e-25"])
@pytest.mark.parametrize("points", [2, 101, 1001])
def test_each_time_of_a_grid_is_the_number_that_one_would_type(end, points):
    typed = [float(Decimal(end) * k / (points - 1)) for k in range(points)]
    assert even_grid(float(end), points).tolist() == typed


def test_a_default_time_can_be_selected():
    births = rxnlang.parse("x -> x+1 @ 10")
    assert births.ode(7)["x"].sel(time=[0.21, 4.83]).values == pytest.approx([2.1, 48.3])
