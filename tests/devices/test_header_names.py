"""The headers among a program's own macros and names."""

import re
from pathlib import Path

import pytest

import rawguard
from tests.devices import fake

HIDER = Path(rawguard.get_include(), "rawguard/detail/hide_macros.h").read_text()
# As X11, Windows, curses, <err.h>, <complex.h> and countless programs define them.
MACROS = {
    "Status": "int",
    "None": "0L",
    "Success": "0",
    "Bool": "int",
    "ERROR": "0",
    "DEBUG": "1",
    "N": "100",
    "T": "float",
    "min(a, b)": "((a) < (b) ? (a) : (b))",
    "max(a, b)": "((a) > (b) ? (a) : (b))",
    "check(x)": "((void)(x))",
    "warn(...)": "report(__VA_ARGS__)",
    "move(y, x)": "wmove(0, y, x)",
    "small": "char",
    "interface": "struct",
}
HEADERS = "".join(f"#include <rawguard/{name}.h>\n" for name in ("device", "overlap", "signature"))


def compiles(tmp_path, code, *flags):
    (tmp_path / "a.cpp").write_text(code)
    fake.build(
        ["g++", *fake.WARNINGS, *flags, "-fsyntax-only", "-I", rawguard.get_include(), tmp_path / "a.cpp"]
    )


def test_macros_neither_break_the_headers_nor_are_lost(tmp_path):
    hidden = re.findall(r"(?m)^#undef (?!RAWGUARD)(\w+)", HIDER)
    assert hidden == re.findall(r"\bf\((\w+)\)", HIDER)
    common = {head.partition("(")[0]: f"{head} {body}" for head, body in MACROS.items()}
    macros = {name: f"{name} )(" for name in hidden} | common
    before = "".join(f"#define {definition}\n" for definition in macros.values())
    after = "".join(f"#ifndef {name}\n#error lost {name}\n#endif\n" for name in macros)
    compiles(tmp_path, before + HEADERS + after, "-std=c++17")


@pytest.mark.parametrize("standard", ["c++11", "c++17", "c++20"])
def test_the_device_header_leaves_common_names_to_a_program_that_uses_std(tmp_path, standard):
    names = ["count", "mutex", "sort", "reverse", "atomic", "shared_ptr", "map", "set", "list", "thread"]
    uses = "".join(f"int {name}; int get_{name}() {{ return {name}; }}\n" for name in names)
    compiles(tmp_path, f"#include <rawguard/device.h>\nusing namespace std;\n{uses}", f"-std={standard}")
