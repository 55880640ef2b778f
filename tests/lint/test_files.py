"""Files as people save them, and the files that cannot be read."""

import codecs
import os
import random
import subprocess
from itertools import product

import pytest

from rawguard.findings.source import MAX_BYTES
from rawguard.lint.syntax.damage import MAX_NESTING

CODE = {
    "a.cu": (
        '#include <a>\n#define M \\\n\tx\nvoid f() {\n\tputs("größe"); cudaSetDevice(1);\n}',
        '#include <a>\n#include <rawguard/device.h>\n#define M \\\n\tx\nvoid f() {\n\tputs("größe"); '
        "rawguard::SetDevice(1);\n}",
        (5, 17),
    ),
    "a.py": (
        'import cupy\ndef f():\n\tprint("größe"); cupy.cuda.runtime.setDevice(1)',
        'import cupy\nfrom rawguard.runtime import set_device\ndef f():\n\tprint("größe"); set_device(1)',
        (3, 36),
    ),
}
RAW = ("--select", "raw-set-device")
CALL = "void f() { cudaSetDevice(1); }\n"


@pytest.mark.parametrize("name", CODE)
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("encoding", "mark"),
    [
        ("utf-8", b""),
        ("utf-8", codecs.BOM_UTF8),
        ("latin-1", b""),
        ("utf-16-le", codecs.BOM_UTF16_LE),
        ("utf-16-be", codecs.BOM_UTF16_BE),
        ("utf-32-le", codecs.BOM_UTF32_LE),
    ],
)
def test_encodings_and_line_ends_are_read_and_kept(project, name, newline, encoding, mark):
    before, after, position = CODE[name]
    path = project.write(name, mark + before.replace("\n", newline).encode(encoding))
    assert [(finding["line"], finding["column"]) for finding in project.findings()] == [position]
    assert project.run("check", "--fix", "--wrappers", "rawguard").status == 0
    assert path.read_bytes() == mark + after.replace("\n", newline).encode(encoding)


def test_a_python_coding_line_is_believed(project):
    project.write(
        "a.py", "# coding: shift_jis\nimport cupy\n'表'; cupy.cuda.Device(1).use()".encode("shift_jis")
    )
    assert project.findings("--select", "raw-set-device")[0]["column"] == 26


@pytest.mark.parametrize("comment", ["表", "機能", "ソ"])
@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("a.cu", "void f() {\n  // @\n  cudaSetDevice(1);\n}\n"),
        ("a.cu", 'void f() {\n  puts("@");\n  puts("@"); cudaSetDevice(1);\n}\n'),
        ("a.py", "import cupy\ndef f():\n  print('@'); cupy.cuda.Device(1).use()\n"),
    ],
)
def test_a_character_that_ends_in_a_backslash_is_no_silent_pass(project, name, code, comment):
    project.write(name, code.replace("@", comment).encode("shift_jis"))
    assert f"warning: {name}: not fully checked, as it is not UTF-8" in project.run("check").err


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.cu", CALL.encode("utf-16-le"), "UTF-16 needs a byte order mark"),
        ("a.cu", codecs.BOM_UTF16_LE + b"a\0b", "not valid UTF-16-LE"),
        ("a.py", "# coding: none\n'é'".encode(), "its coding line cannot be used"),
        ("a.py", "# coding: ascii\n'é'".encode(), "not valid ASCII"),
    ],
)
def test_an_encoding_is_never_guessed(project, name, content, cause):
    project.write(name, content)
    result = project.run("check", "--show-gaps")
    assert result.status == 2
    assert f"gap: {name}: " in result.err
    assert cause in result.err


def test_a_backslash_after_a_latin_1_letter_still_joins_lines(project):
    project.write("a.cu", "void f() {\n  // café\\\n  cudaSetDevice(1);\n}\n".encode("latin-1"))
    assert project.findings() == []


def test_which_names_are_source(project):
    sources = ["A.CU", "a b/c d.cuh", "a.cu.cc", "a.h.in", "a.inl", "é.hip", ".hidden/a.cpp"]
    others = ["a.txt", "a.in", "cu", "env/a.cpp", ".git/a.cpp"]
    for name in [*sources, *others, "env/pyvenv.cfg"]:
        project.write(name, CALL)
    assert [finding["path"] for finding in project.findings()] == sorted(sources)
    assert project.findings("a.txt") == []


def test_gitignore_agrees_with_git(project):
    subprocess.run(["git", "init", "-q"], check=True)
    project.write(
        ".gitignore", "# note\r\nbuild/\r\n/top.cu\n*.gen.cu\n!keep.gen.cu\nout/*\n!out/in/\nx[0-4].cu \n"
    )
    project.write(
        "src/.gitignore", "a/**/deep.cu\n!again.gen.cu\nall/**\n!all/this.cu\n\\#odd.cu\nfile.cu/\n"
    )
    project.write(".git/info/exclude", "local?.cu\n")
    names = (
        "top.cu src/top.cu build/a.cu src/build/a.cu a.gen.cu keep.gen.cu src/again.gen.cu again.gen.cu out/a.cu "
        "out/in/a.cu out/in/b.gen.cu x3.cu x7.cu src/a/deep.cu src/a/b/c/deep.cu a/deep.cu src/all/this.cu "
        "src/all/that.cu src/#odd.cu src/file.cu local1.cu src/local2.cu local12.cu"
    )
    for name in names.split():
        project.write(name, CALL)
    for folder in (".", "src"):
        listing = ["git", "ls-files", "--others", "--exclude-standard", f"{folder}/*.cu"]
        expected = subprocess.run(listing, capture_output=True, text=True, check=True).stdout.split()
        assert [finding["path"] for finding in project.findings(folder)] == sorted(expected)
    assert len(project.findings("top.cu")) == 1


GLOB_PARTS = [
    "a",
    "b",
    "1",
    ".cu",
    "*",
    "*",
    "**",
    "?",
    "/",
    "/",
    "[ab]",
    "[a-c]",
    "[]a]",
]
GLOB_PATHS = [f"{'/'.join(parts)}.cu" for n in (1, 2, 3) for parts in product(("a", "b1", "ab"), repeat=n)]


@pytest.mark.slow
def test_random_patterns_agree_with_git_in_a_gitignore_and_in_exclude(project):
    subprocess.run(["git", "init", "-q"], check=True)
    for name in GLOB_PATHS:
        project.write(name, CALL)
    rng, outcomes = random.Random(0), set()
    samples = [
        ["*.cu", "!a.cu"],
        ["/**"],
        ["a/**", "!a/b1.cu"],
        ["a", "!a/a.cu"],
        ["**/"],
    ]
    for _ in range(40):
        lines = ["".join(rng.choices(GLOB_PARTS, k=rng.randint(1, 4))) for _ in range(rng.randint(1, 4))]
        samples.append([f"!{line}" if number % 2 else line for number, line in enumerate(lines)])
    for lines in samples:
        project.write("rawguard.toml", "")
        project.write(".gitignore", "\n".join(lines))
        listing = ["git", "ls-files", "--others", "--exclude-standard", "*.cu"]
        expected = sorted(subprocess.run(listing, capture_output=True, text=True, check=True).stdout.split())
        outcomes.add(len(expected))
        assert [finding["path"] for finding in project.findings(*RAW)] == expected, lines
        project.write(".gitignore", "")
        project.write("rawguard.toml", f"exclude = {lines}")
        assert [finding["path"] for finding in project.findings(*RAW)] == expected, lines
        assert [finding["path"] for finding in project.findings(*RAW, *GLOB_PATHS)] == expected, lines
    assert len(outcomes) > 8


@pytest.mark.parametrize(
    ("name", "make", "reason"),
    [
        ("bad.cu", lambda path: path.symlink_to("nowhere"), "broken link to nowhere"),
        ("bad.cu", lambda path: path.symlink_to("bad.cu"), "too many levels"),
        ("bad.cu", os.mkfifo, "not a regular file"),
        ("bad.cu", lambda path: path.write_bytes(codecs.BOM_UTF16_LE + b"a"), "not valid UTF-16"),
        ("bad.cu", lambda path: (path.touch(), os.truncate(path, MAX_BYTES + 1)), "larger than the limit"),
        ("bad.cu", lambda path: path.write_text(CALL + "(" * (MAX_NESTING + 1)), "nested deeper"),
        ("bad.py", lambda path: path.write_text("r.setDevice(" + "[" * MAX_NESTING), "nested deeper"),
        (
            "bad.py",
            lambda path: path.write_text("".join(f"{' ' * n}if r.getDevice():\n" for n in range(300))),
            "indented deeper",
        ),
        ("bad.py", lambda path: path.write_text("r.setDevice(x" + "+x" * 20_000 + ")"), "nested deeper"),
        ("bad.ipynb", lambda path: path.write_text("{"), "not a Jupyter notebook"),
    ],
)
def test_a_bad_file_is_named_and_the_others_are_checked(project, name, make, reason):
    project.write("good.cu", CALL)
    make(project.root / name)
    result = project.run("check")
    assert result.status == 2
    assert f"error: {name}: {reason}" in result.err
    assert "good.cu:1:12" in result.out


def test_a_missing_path_is_an_error(project):
    result = project.run("check", "scr")
    assert (result.status, "scr: no such file" in result.err) == (2, True)


def test_deep_but_lawful_nesting_is_checked(project):
    depth = MAX_NESTING - 10
    project.write("a.cu", "namespace n {" * depth + CALL + "}" * depth)
    project.write("a.py", f"import cupy\ndef f(): {'[' * depth}cupy.cuda.runtime.getDevice(){']' * depth}")
    assert len(project.findings("--select", "all")) == 2


def test_a_fix_keeps_the_mode_and_the_link(project):
    target = project.write("real/a.txt", CALL)
    target.chmod(0o750)
    (project.root / "a.cu").symlink_to(target)
    assert project.run("check", "--fix", "--unsafe-fixes", "--wrappers", "rawguard").status == 0
    assert (project.root / "a.cu").is_symlink()
    assert (target.stat().st_mode & 0o777, os.listdir(target.parent)) == (0o750, ["a.txt"])
    assert "rawguard::SetDevice" in target.read_text()


def test_a_read_only_file_is_not_fixed(project):
    path = project.write("a.cu", CALL)
    path.chmod(0o444)
    result = project.run("check", "--fix", "--unsafe-fixes", "--wrappers", "rawguard")
    assert (result.status, path.read_text()) == (2, CALL)
    assert "read-only" in result.err


def test_workers_find_what_one_process_does(project):
    for number in range(150):
        project.write(f"d{number % 7}/{number}.cu", CALL * (number % 3))
    findings = project.findings("--jobs", "1")
    assert len(findings) == 150
    assert project.findings("--jobs", "3") == findings
