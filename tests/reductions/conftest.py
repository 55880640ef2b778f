import shutil

import pytest

from tests.reductions.emulator import Emulator


@pytest.fixture(scope="session")
def emulator(tmp_path_factory):
    if not shutil.which("g++"):
        pytest.skip("needs g++")
    return Emulator(tmp_path_factory.mktemp("emulator"))
