"""Runs the vendor-neutral tests of rdma-core, and prints "result ID OUTCOME" for each.

Usage: suite.py [ID...]
"""

import faulthandler
import gc
import importlib
import os
import pathlib
import sys
import unittest
from collections.abc import Iterator

TESTS = pathlib.Path("/usr/share/doc/rdma-core/tests")
VENDORS = ("mlx5", "efa", "cuda", "irdma")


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
    for path in sorted(TESTS.glob("test_*.py")):
        if not any(vendor in path.stem for vendor in VENDORS):
            module = importlib.import_module("tests." + path.stem)
            yield from flatten(unittest.defaultTestLoader.loadTestsFromModule(module))


def main() -> None:
    # pyverbs crashes when the collector frees its objects out of order.
    gc.disable()
    faulthandler.enable()
    wanted = set(sys.argv[1:])
    for test in list(load()):
        name = test.id().removeprefix("tests.")
        if wanted and name not in wanted:
            continue
        result = unittest.TestResult()
        test.run(result)
        problems = result.errors + result.failures
        for _, text in problems + result.skipped:
            print(text)
        outcome = "failed" if problems else "skipped" if result.skipped else "passed"
        print(f"result {name} {outcome}", flush=True)
    os._exit(0)


if __name__ == "__main__":
    main()
