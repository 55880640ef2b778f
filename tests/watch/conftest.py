import sys
import textwrap

import pytest

from tests.devices import fake

# Stands for PyTorch, which takes seconds to import: a library in whose call a watcher finds a fault.
LIBRARY = """
from rawguard.watch.session.faults import report_fault
def overlap(key=None):
    report_fault("overlapping-output", "out overlaps x\\nCopy x.", key=key)
def strides():
    report_fault("unchecked-strides", "x is transposed")
"""


class Project:
    """A folder of files, in which commands run on the simulated machine."""

    def __init__(self, folder):
        self.folder = folder
        self.write("site-packages/library.py", LIBRARY)

    def write(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(textwrap.dedent(text))

    def read(self, name):
        return (self.folder / name).read_text()

    def python(self, *words, **options):
        machine = fake.machine()
        path = f"{self.folder / 'site-packages'}:{machine.environment()['PYTHONPATH']}"
        return machine.run([sys.executable, *words], cwd=self.folder, PYTHONPATH=path, **options)

    def run(self, *words, **options):
        return self.python("-m", "rawguard", "run", *words, **options)

    def marked(self, name, mark="# fault"):
        return [number for number, line in enumerate(self.read(name).splitlines(), 1) if mark in line]


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)
