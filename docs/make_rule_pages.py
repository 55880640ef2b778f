"""Writes docs/rules, or the folder given, from the pages that the rules carry, and the rules' index."""

import sys
from pathlib import Path

from rawguard.lint import catalog
from rawguard.lint.commands.rule import page_of
from rawguard.lint.rules import all_rules, catalog_with_pages, index_text

INDEX = """\
# Rules

`rawguard rule NAME` prints the same pages. They are made from the rules' source by
`python docs/make_rule_pages.py`.

| Group | Rule | Severity | Finds |
|---|---|---|---|
"""


def main(folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    rows = []
    for rule in map(all_rules().get, catalog_with_pages()):
        (folder / f"{rule.name}.md").write_text(page_of(rule), encoding="utf-8")
        summary = f"{rule.severity} | {rule.summary}"
        rows.append(f"| {rule.group or '(always)'} | [{rule.name}]({rule.name}.md) | {summary} |\n")
    (folder / "README.md").write_text(INDEX + "".join(rows), encoding="utf-8")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        main(Path(sys.argv[1]))
    else:
        main(Path(__file__).with_name("rules"))
        Path(catalog.INDEX).write_text(index_text(), encoding="utf-8")
