import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from rxnlang import UnsupportedError, parse
from rxnlang.symbolic.time_limit import within


def test_one_endless_call_is_stopped_even_from_a_thread():
    with ThreadPoolExecutor(1) as pool:
        job = pool.submit(within, 0.2, "the tower", "less", pow, 9, 9**10)
        with pytest.raises(UnsupportedError, match=r"(?s)the tower was found in 0.2 s.*timeout="):
            job.result()
    assert within(60, "a power", "less", pow, 2, 3) == 8


def test_a_script_without_a_main_guard_runs_once(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import rxnlang\nprint(rxnlang.parse('0 <-> x @ k, x').symbolic.steady_states())"
    )
    done = subprocess.run([sys.executable, "-W", "error", script], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("x = k\n", "")


@pytest.mark.parametrize("timeout", [0, -1, float("nan"), "3", None])
def test_bad_timeouts(timeout):
    with pytest.raises((TypeError, ValueError), match="timeout"):
        parse("0 <-> x @ k, x").symbolic.noise(timeout=timeout)
