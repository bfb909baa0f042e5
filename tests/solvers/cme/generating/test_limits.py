import pytest

import rxnlang


def test_more_memory_is_not_advised_where_no_machine_has_enough():
    with pytest.raises(rxnlang.UnsupportedError, match=r"up to \d.\de\+\d+ counts") as error:
        rxnlang.parse("species x = 1; x -> x+1 @ x").cme([200])
    assert "earlier time" in str(error.value)
    assert "max_memory" not in str(error.value)
