"""The driver compiles every kernel file. It caches the results, which later tests then find."""

import re

import pytest

from harness import driver, library

FILES = sorted((library.ROOT / "kernels/ptx").glob("*.ptx"), key=lambda path: -path.stat().st_size)


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_the_driver_compiles(path):
    text = path.read_text()
    with driver.primary_context():
        assert driver.compile_kernel(text, re.search(r"\.entry (\w+)", text)[1])
