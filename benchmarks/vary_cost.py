"""How long a test suite takes under `rawguard run --vary`, with Triton's cache cold and then warm.

python benchmarks/vary_cost.py [PYTEST ARGUMENT ...]

Run it in the project's folder. The large batch is left out.
"""

import os
import subprocess
import sys
import tempfile
import time

PYTEST = ["-m", "pytest", *sys.argv[1:]]
VARIED = ["-m", "rawguard", "run", "--vary", "--ignore=index-overflow", *PYTEST]


def seconds(words, cache):
    started = time.perf_counter()
    variables = os.environ | {"TRITON_CACHE_DIR": cache}
    result = subprocess.run([sys.executable, *words], env=variables, capture_output=True, text=True)
    if result.returncode not in (0, 1):
        sys.exit(result.stdout + result.stderr)
    return time.perf_counter() - started


def main():
    with tempfile.TemporaryDirectory() as plain_cache, tempfile.TemporaryDirectory() as varied_cache:
        for state in ("cold", "warm"):
            plain, varied = seconds(PYTEST, plain_cache), seconds(VARIED, varied_cache)
            print(
                f"{state}: {plain:.1f} s alone, {varied:.1f} s varied, {varied / plain:.2f} times", flush=True
            )


if __name__ == "__main__":
    main()
