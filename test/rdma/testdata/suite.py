"""Runs the tests of rdma-core, and prints "result ID OUTCOME" for each.

Usage: suite.py [ID or MODULE...]

A vendor's own tests run only on its devices.
"""

import faulthandler
import gc
import importlib
import os
import pathlib
import random
import signal
import sys
import unittest
from collections.abc import Iterator

TESTS = pathlib.Path("/usr/share/doc/rdma-core/tests")
VENDORS = ("mlx5", "efa", "cuda", "irdma")
PATIENCE_SECONDS = 120


def flatten(suite: unittest.TestSuite) -> Iterator[unittest.TestCase]:
    for test in suite:
        if isinstance(test, unittest.TestSuite):
            yield from flatten(test)
        else:
            yield test


def load() -> Iterator[unittest.TestCase]:
    sys.path[:0] = [str(TESTS), str(TESTS.parent)]
    sys.argv[1:] = ["--dev", os.environ["RDMA_TEST_DEVICE"], "--gid", os.environ["RDMA_TEST_GID"]]
    importlib.import_module("args_parser").parser.parse_args()
    # The package's own __init__ would import every vendor's modules.
    package = sys.modules["tests"] = type(sys)("tests")
    package.__path__ = [str(TESTS)]
    foreign = [vendor for vendor in VENDORS if not os.environ["RDMA_TEST_DEVICE"].startswith(vendor)]
    for path in sorted(TESTS.glob("test_*.py")):
        if not any(vendor in path.stem for vendor in foreign):
            module = importlib.import_module("tests." + path.stem)
            yield from flatten(unittest.defaultTestLoader.loadTestsFromModule(module))


def run(test: unittest.TestCase) -> str:
    # Some tests draw flags that the device may lack, so every runtime must draw the same.
    random.seed(test.id())
    result = unittest.TestResult()
    test.run(result)
    problems = result.errors + result.failures
    for _, text in problems + result.skipped:
        print(text)
    return "failed" if problems else "skipped" if result.skipped else "passed"


def main() -> None:
    # pyverbs crashes when the collector frees its objects out of order.
    gc.disable()
    faulthandler.enable()
    wanted = set(sys.argv[1:])
    tests = {test.id().removeprefix("tests."): test for test in load()}
    left = [name for name in tests if not wanted or wanted & {name, name.partition(".")[0]}]
    # A test may crash or hang, also under runc. A new process then takes the rest.
    while left:
        started, starting = os.pipe()
        if os.fork() == 0:
            for name in left:
                os.write(starting, b".")
                signal.alarm(PATIENCE_SECONDS)
                print(f"result {name} {run(tests[name])}", flush=True)
            os._exit(0)
        if os.wait()[1] == 0:
            break
        count = len(os.read(started, len(left)))
        print(f"\nresult {left[count - 1]} crashed", flush=True)
        left = left[count:]
    os._exit(0)


if __name__ == "__main__":
    main()
