"""Each test starts a new process, because `map_in_parallel` does not fork one that has threads, such as xdist's."""

import os
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux" or os.process_cpu_count() < 2, reason="needs two cores")

SCRIPT = """
import os, time
from suitelens.parallel import map_in_parallel

parent_pid = os.getpid()

def process_item(number):
    time.sleep(0.002)
    {}
    return number, os.getpid()

numbers, pids = zip(*map_in_parallel(process_item, range(300)))
print(numbers == tuple(range(300)), len(set(pids)) > 1)
"""


def test_slow_items_run_in_workers_and_keep_their_order(project):
    assert project.run_python("-c", SCRIPT.format("")).stdout == "True True\n"


def test_batches_of_dead_worker_are_retried(project):
    assert project.run_python("-c", SCRIPT.format("if os.getpid() != parent_pid: os._exit(1)")).stdout == "True False\n"


def test_exception_reaches_caller(project):
    assert project.run_python("-c", SCRIPT.format("assert number != 299, 'last'")).stderr.endswith(
        "AssertionError: last\n"
    )
