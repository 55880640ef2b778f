"""The raw device rules and eager-restore, as well as grep, ast-grep and semgrep can say them."""

import json
from pathlib import Path

NAMES = "(cuda|hip)(SetDevice|GetDevice|GetDeviceCount)"
CUPY_NAMES = ("setDevice", "getDevice", "getDeviceCount")
GREP = ["grep", "-rnE", rf"\b{NAMES}\b", "."]


def from_grep(output: str) -> set[tuple[str, int]]:
    return {(path, int(line)) for path, line, _ in (row.split(":", 2) for row in output.splitlines())}


def ast_grep(scratch: Path) -> list[str]:
    def call_of(callee: str) -> dict[str, object]:
        return {"has": {"field": "function", "regex": callee}}

    device = {"kind": "call", **call_of(r"(^|\.)Device$"), "not": {"regex": r"\(0?\)$"}}
    rules = {
        "cpp": {"kind": "call_expression", **call_of(f"^(::)?{NAMES}$")},
        "python": {
            "any": [
                {"kind": "call", **call_of(rf"(runtime|cudart)\.({'|'.join(CUPY_NAMES)}|{NAMES})$")},
                {"kind": "call", **call_of(r"Device\(.*\)\.use$")},
                {**device, "inside": {"kind": "with_item", "stopBy": {"not": {"kind": "as_pattern"}}}},
            ]
        },
    }
    (scratch / "rules").mkdir()
    for language, rule in rules.items():
        (scratch / f"rules/{language}.yml").write_text(
            json.dumps({"id": language, "language": language, "rule": rule})
        )
    suffixes = ["*.cu", "*.cuh", "*.h", "*.c", "*.hip", "*.inl", "*.inc", "*.ipp", "*.tpp"]
    config = scratch / "sgconfig.yml"
    config.write_text(json.dumps({"ruleDirs": ["rules"], "languageGlobs": {"cpp": suffixes}}))
    return ["ast-grep", "scan", "--config", str(config), "--no-ignore", "hidden", "--json=stream", "."]


def from_ast_grep(output: str) -> set[tuple[str, int]]:
    return {(row["file"], row["range"]["start"]["line"] + 1) for row in map(json.loads, output.splitlines())}


def semgrep(scratch: Path) -> list[str]:
    c_names = [
        f"{api}{call}" for api in ("cuda", "hip") for call in ("SetDevice", "GetDevice", "GetDeviceCount")
    ]
    python = [f"cupy.cuda.runtime.{name}(...)" for name in CUPY_NAMES]
    python += [f"cuda.bindings.runtime.{name}(...)" for name in c_names[:3]]
    for device in ("cupy.cuda.Device", "cupy.cuda.device.Device"):
        python += [f"{device}(...).use()", f"with {device}($N): ...", f"with {device}($N) as $D: ..."]
    rules = [
        {
            "id": language,
            "languages": [language],
            "message": "raw call",
            "severity": "WARNING",
            "options": {"symbolic_propagation": True},
            "pattern-either": [{"pattern": pattern} for pattern in patterns],
        }
        for language, patterns in (("cpp", [f"{name}(...)" for name in c_names]), ("python", python))
    ]
    config = scratch / "semgrep.yml"
    config.write_text(json.dumps({"rules": rules}))
    offline = ["--metrics=off", "--disable-version-check"]
    # By default it skips test folders, where most of the Python findings are.
    everything = ["--no-git-ignore", "--x-ignore-semgrepignore-files"]
    return ["semgrep", "scan", "--config", str(config), *offline, *everything, "--json", "--quiet", "."]


def from_semgrep(output: str) -> set[tuple[str, int]]:
    return {(row["path"], row["start"]["line"]) for row in json.loads(output)["results"]}
