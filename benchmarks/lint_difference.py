"""List the findings that a change to the linter adds, removes and alters on a set of projects.

    python benchmarks/lint_difference.py BEFORE FOLDER ... [--select RULES] [--keep FOLDER] [--counts]

BEFORE is a git revision, or the path of a `rawguard` command. It is compared with this checkout. A finding
is altered if it stays in its place, and its severity, message, fix or labels change. A baseline entry that
changes is listed too, since users have stored those. The exit status is 1 if anything differs.
"""

import argparse
import hashlib
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

CHECKOUT = Path(__file__).resolve().parent.parent
ASPECTS = ("severity", "message", "help", "fix", "related", "end_line", "end_column")


class Linter(NamedTuple):
    command: list[str]
    environment: dict[str, str]


class Difference(NamedTuple):
    sign: str
    rule: str
    text: str


def linter_in(source: Path) -> Linter:
    return Linter([sys.executable, "-P", "-m", "rawguard"], {"PYTHONPATH": str(source)})


def linter_named(name: str, scratch: Path) -> Linter:
    if os.path.isfile(name):
        return Linter([os.path.abspath(name)], {})
    archive = subprocess.check_output(["git", "-C", CHECKOUT, "archive", name, "rawguard"])
    subprocess.run(["tar", "-x", "-C", scratch], input=archive, check=True)
    return linter_in(scratch)


def results(linter: Linter, folder: Path, rules: str) -> dict[str, Any]:
    """Return the findings and the baseline entries of one project. The second run finds a warm cache."""
    with tempfile.TemporaryDirectory() as scratch:
        environment = os.environ | linter.environment | {"RAWGUARD_CACHE_DIR": scratch}
        check, baseline = [*linter.command, "check", "--quiet", "--select", rules], Path(scratch, "baseline")
        report = subprocess.run(
            [*check, "--format=json"], cwd=folder, env=environment, stdout=subprocess.PIPE
        )
        subprocess.run(
            [*check, "--write-baseline", baseline], cwd=folder, env=environment, capture_output=True
        )
        entries = json.loads(baseline.read_text())["findings"]
        for entry in entries:
            entry["path"] = os.path.relpath(Path(scratch, entry["path"]), folder)
        return {"findings": json.loads(report.stdout), "entries": entries}


def kept_results(linter: Linter, folder: Path, options: argparse.Namespace) -> dict[str, Any]:
    key = hashlib.sha256(f"{options.before} {folder} {options.select}".encode()).hexdigest()[:16]
    path = options.keep / f"{key}.json"
    if not path.exists():
        path.write_text(json.dumps(results(linter, folder, options.select)))
    return json.loads(path.read_text())


def differences(before: dict[str, Any], after: dict[str, Any], folder: Path) -> Iterator[Difference]:
    old, new = (
        {(f["path"], f.get("cell", 0), f["line"], f["column"], f["rule"]): f for f in side["findings"]}
        for side in (before, after)
    )
    moved = set()
    for key in sorted(old.keys() | new.keys()):
        path, _, line, column, rule = key
        place = f"{folder / path}:{line}:{column}"
        if key not in old or key not in new:
            moved.add((path, rule))
            yield Difference("+" if key in new else "-", rule, f"{place}: {(old | new)[key]['message']}")
        elif changed := [aspect for aspect in ASPECTS if old[key].get(aspect) != new[key].get(aspect)]:
            changes = (describe(aspect, old[key].get(aspect), new[key].get(aspect)) for aspect in changed)
            yield Difference("~", rule, f"{place}: {'; '.join(changes)}")
    for entry in before["entries"]:
        if entry not in after["entries"] and (entry["path"], entry["rule"]) not in moved:
            yield Difference("!", entry["rule"], f"{folder}: this baseline entry no longer matches: {entry}")


def describe(aspect: str, old: Any, new: Any) -> str:
    if aspect != "related":
        return f"{aspect} {old!r} -> {new!r}"
    old, new = (
        {f"{Path(p['path']).name}:{p['line']}:{p['column']} {p['message']}" for p in side or ()}
        for side in (old, new)
    )
    return f"labels -{sorted(old - new)} +{sorted(new - old)}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("before")
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--select", default="all")
    parser.add_argument("--keep", type=Path, help="a folder in which to keep BEFORE's results for next time")
    parser.add_argument("--counts", action="store_true", help="print only the count for each rule")
    options = parser.parse_args()
    counts: Counter[tuple[str, str]] = Counter()
    total = 0
    with tempfile.TemporaryDirectory() as scratch:
        before = linter_named(options.before, Path(scratch))
        options.keep = options.keep or Path(scratch)
        options.keep.mkdir(parents=True, exist_ok=True)
        for folder in (folder.resolve() for folder in options.folders):
            old = kept_results(before, folder, options)
            total += len(old["findings"])
            for each in differences(old, results(linter_in(CHECKOUT), folder, options.select), folder):
                counts[each.rule, each.sign] += 1
                if not options.counts:
                    print(*each, flush=True)
    print(f"\nOf {total} findings:\n{'':24}{'added':>9}{'removed':>9}{'altered':>9}{'entries':>9}")
    for rule in sorted({rule for rule, _ in counts}):
        print(f"{rule:24}" + "".join(f"{counts[rule, sign]:9}" for sign in "+-~!"))
    return bool(counts)


if __name__ == "__main__":
    sys.exit(main())
