"""What users install. These tests need CMake, pkg-config, Go, an MPI and Chromium."""

import pytest

from harness import models


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    return models.exported(tmp_path_factory.mktemp("model"))
