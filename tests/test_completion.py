"""The completion scripts, in the shells that are installed."""

import shutil
import subprocess
import sys

import pytest

# Each prints what its shell offers for the line in $LINE.
ASK = {
    "bash": (
        'source ./script; read -ra COMP_WORDS <<< "$LINE"; COMP_CWORD=$((${#COMP_WORDS[@]} - 1));'
        ' COMP_LINE=$LINE; COMP_POINT=${#LINE}; $(complete -p rawguard | grep -o "_shtab\\w*");'
        ' printf "%s\\n" "${COMPREPLY[@]}"'
    ),
    "fish": "source ./script; complete -C $LINE",
    "zsh": (
        "zmodload zsh/zpty; zpty shell zsh -fi;"
        """ zpty -w shell 'autoload compinit; compinit -uD; eval "$(<script)"';"""
        """ zpty -w shell $LINE$'\\t\\C-aecho OFFER""ED ';"""
        " zpty -r shell line $'*OFFERED*\\n'; print -r -- ${${=line}[-1]}"
    ),
}


@pytest.mark.parametrize("shell", ASK)
@pytest.mark.parametrize(
    ("line", "offer"),
    [
        ("rawguard che", "check"),
        ("rawguard check --add-i", "--add-ignores"),
        ("rawguard check --select unguarded", "unguarded-launch"),
        ("rawguard check kern", "kernel.cu"),
        ("rawguard rule index-o", "index-overflow"),
    ],
)
def test_a_shell_completes_commands_flags_rules_and_files(shell, line, offer, tmp_path, monkeypatch):
    if not shutil.which(shell):
        pytest.skip(f"needs {shell}")
    (tmp_path / "script").write_bytes(
        subprocess.check_output([sys.executable, "-m", "rawguard", "completion", shell])
    )
    (tmp_path / "kernel.cu").touch()
    monkeypatch.setenv("LINE", line)
    offered = subprocess.check_output([shell, "-c", ASK[shell]], cwd=tmp_path, text=True, timeout=60)
    assert [each.split()[0] for each in offered.splitlines()] == [offer]
