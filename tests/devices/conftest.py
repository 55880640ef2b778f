import textwrap

import pytest

from tests.devices import fake


@pytest.fixture(scope="session")
def machine():
    return fake.machine()


@pytest.fixture(scope="session")
def scenarios(machine, tmp_path_factory):
    """The C++ test program, which takes the name of a scenario."""
    program = tmp_path_factory.mktemp("cpp") / "scenarios"
    return machine.compile(fake.SOURCES.with_name("scenarios.cpp"), "-pthread", runtime=True, output=program)


@pytest.fixture(scope="session")
def plugin(machine, tmp_path_factory):
    """device.h in a shared library with hidden visibility, for Python to load."""
    source, library = fake.SOURCES.with_name("plugin.cpp"), tmp_path_factory.mktemp("cpp") / "plugin.so"
    return machine.compile(source, "-shared", "-fPIC", "-fvisibility=hidden", "-O1", output=library)


@pytest.fixture
def check(machine):
    """Run Python on the simulated machine, with the wrappers and `simulated` in scope."""
    prelude = (
        "from simulated import *\n"
        "from rawguard.runtime.devices import *\n"
        "from rawguard.runtime.errors import *\n"
    )
    return lambda code, **options: machine.python(prelude + textwrap.dedent(code), **options)
