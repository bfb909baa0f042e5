import itertools
import multiprocessing
import os
import socket
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing

import pytest

import rxnlang
from rxnlang.support import executors
from rxnlang.support.executors import connect, map_in_order


def later_if_even(number):
    time.sleep(0.01 * (number % 2 == 0))
    return 1 / (30 - number)


class CountsCopies:
    made = 0

    def __init__(self):
        CountsCopies.made += 1

    def __reduce__(self):
        return CountsCopies, ()

    def __call__(self, item):
        return item


def test_results_come_in_order():
    with ThreadPoolExecutor(3) as pool:
        results = list(map_in_order(pool, later_if_even, range(20)))
    assert results == [1 / (30 - number) for number in range(20)]


def test_only_a_few_items_are_taken_ahead():
    endless = itertools.count()
    with ThreadPoolExecutor(2) as pool, closing(map_in_order(pool, abs, endless)) as results:
        assert list(itertools.islice(results, 5)) == [0, 1, 2, 3, 4]
    assert next(endless) <= 5 + 8


def test_an_error_ends_the_map_and_leaves_the_executor_open():
    with ThreadPoolExecutor(2) as pool:
        with pytest.raises(ZeroDivisionError):
            list(map_in_order(pool, later_if_even, itertools.count()))
        assert list(map_in_order(pool, abs, [-1])) == [1]


def test_a_process_that_dies_is_an_error():
    with (
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
        pytest.raises(rxnlang.SimulationError, match="lost this job"),
    ):
        list(map_in_order(pool, os._exit, [1]))


def test_a_worker_unpickles_the_task_once():
    task = CountsCopies()
    before = CountsCopies.made
    with ThreadPoolExecutor(3) as pool:
        assert sum(map_in_order(pool, task, range(50))) == 1225
    assert CountsCopies.made == before + 1


def test_a_worker_of_another_version_refuses(monkeypatch):
    class Elsewhere(ThreadPoolExecutor):
        def submit(self, *arguments):
            monkeypatch.setattr(executors, "__version__", "0.0.0")
            return super().submit(*arguments)

    with Elsewhere(1) as pool, pytest.raises(rxnlang.SimulationError, match=r"rxnlang 0\.0\.0"):
        list(map_in_order(pool, abs, [1]))


@pytest.mark.parametrize("executor", ["cluster", 4, ThreadPoolExecutor])
def test_what_is_not_an_executor_is_a_type_error(executor):
    with pytest.raises(TypeError, match="executor must be"):
        rxnlang.example("sir").simulate(1, executor=executor)


def test_connecting_without_the_extra_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(rxnlang.UnsupportedError, match="`dask` extra"), connect("unused"):
        pass


def test_connecting_to_what_is_not_a_scheduler_is_an_error(monkeypatch):
    monkeypatch.setattr(executors, "_SECONDS_TO_CONNECT", 0.3)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(rxnlang.SimulationError, match="no Dask scheduler"), connect(address):
            pass
