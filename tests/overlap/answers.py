"""What the Python and C++ checkers say of pairs of layouts, in one form, and how to hold it to the truth."""

import json
import subprocess
from pathlib import Path
from typing import NamedTuple

import numpy

import rawguard
from rawguard.runtime import (
    OverlapError,
    assert_no_internal_overlap,
    assert_no_overlap,
    has_internal_overlap,
    overlap,
)
from tests.overlap.layouts import Unbacked, collide, true_internal_overlap, true_overlap

HERE = Path(__file__).parent
CXX_FLAGS = [
    "-std=c++17",
    "-Wall",
    "-Wextra",
    "-Wpedantic",
    "-Wshadow",
    "-Wconversion",
    "-Werror",
    "-I",
    rawguard.get_include(),
]


class Answer(NamedTuple):
    kind: str
    witness: object  # two indices, None at the work limit, or "passed"
    internal: bool
    internal_witness: object


def witness_of(assertion, *arrays):
    try:
        assertion(*arrays)
    except OverlapError as error:
        return error.witness and [list(index) for index in error.witness]
    return "passed"


def python_answers(pairs):
    for layouts in pairs:
        a, b = map(Unbacked, layouts)
        witnesses = witness_of(assert_no_overlap, a, b), witness_of(assert_no_internal_overlap, a)
        yield Answer(overlap(a, b).name, witnesses[0], has_internal_overlap(a), witnesses[1])


def build_cpp(folder, *flags):
    program = Path(folder) / "answers"
    subprocess.run(["g++", *CXX_FLAGS, *flags, HERE / "answers.cpp", "-o", program], check=True)
    return program


def cpp_answers(program, pairs):
    text = "".join(f"{a.line()} {b.line()}\n" for a, b in pairs)
    output = subprocess.run([program], input=text, stdout=subprocess.PIPE, text=True, check=True).stdout
    return [Answer(*json.loads(line)) for line in output.splitlines()]


def truth(a, b):
    """By brute force, with which NumPy must agree."""
    kind = true_overlap(a, b)
    assert numpy.shares_memory(a.array(), b.array()) == (kind != "NONE"), (a, b)
    return kind, true_internal_overlap(a)


def is_right(answer, a, b, kind, internal):
    if (answer.kind, answer.internal) != (kind, internal):
        return False
    if (answer.witness == "passed", answer.internal_witness == "passed") != (kind == "NONE", not internal):
        return False
    if kind != "NONE" and not collide(a, answer.witness[0], b, answer.witness[1]):
        return False
    if internal:
        i, j = answer.internal_witness
        return i != j and collide(a, i, a, j)
    return True
