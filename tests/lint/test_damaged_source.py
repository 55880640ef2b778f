"""Seeded damage to every rule's examples neither crashes the linter nor makes a fix unstable."""

import random
import re

import pytest

from rawguard.lint.rules import all_rules

INSERTS = [
    b"(",
    b")",
    b"{",
    b"}",
    b"[",
    b'"',
    b"'",
    b'"""',
    b"/*",
    b"\\\n",
    b"\n#if A\n",
    b"\n#else\n",
    b"<<<",
    b"\0",
]


def damaged(data, rng):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(data) + 1)
        choice = rng.randrange(4)
        if choice == 0:
            del data[max(at, len(data) // 2) :]
        elif choice == 1:
            data[at : at + 1] = bytes([rng.randrange(256)])
        elif choice == 2:
            del data[at : at + rng.randint(1, 12)]
        else:
            data[at:at] = rng.choice(INSERTS) * rng.choice([1, 1, 2, 50])
    return bytes(data)


@pytest.mark.slow
@pytest.mark.parametrize("rule", all_rules())
def test_no_crash(project, rule):
    rng = random.Random(rule)
    blocks = re.findall(r"```(python|cpp)\n(.*?)```", all_rules()[rule].page, re.DOTALL)
    for number in range(60):
        language, code = rng.choice(blocks)
        project.write(f"{number}/setup.py", "")
        project.write(f"{number}/a.{'py' if language == 'python' else 'cu'}", damaged(code.encode(), rng))
    first = project.run("check", "--select", "all", "--fix", "--unsafe-fixes", "--wrappers", "rawguard")
    assert first.status in (0, 1), first.err
    assert first.err.startswith("Checked 120 files")
    again = project.run("check", "--select", "all", "--diff", "--unsafe-fixes", "--wrappers", "rawguard")
    assert (again.status, again.out) == (first.status, "")
    assert again.err.startswith("Would fix 0 of")
