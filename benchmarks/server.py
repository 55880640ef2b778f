"""How long the language server takes from an edit to its findings, beside one grep of a corpus.

    python benchmarks/server.py CORPUS PROJECT [--files N]

PROJECT is a folder of the corpus. Half of the files are drawn from all its sources, and half from those in
which a finding has a place. Each is opened, edited three times and closed, and its findings must be those of
`rawguard check` on the whole project.
"""

import argparse
import asyncio
import json
import random
import statistics
import time
from pathlib import Path

import lint
import lint_peers
from lsprotocol import types
from pygls.lsp.client import LanguageClient

EDITS = 3


async def answer_times(paths: list[Path]) -> dict[Path, tuple[list[float], list[str]]]:
    """Return, for each file, the seconds after its opening and after each edit, and its findings' rules."""
    client, published = LanguageClient("benchmark", "1"), asyncio.Queue()
    client.feature(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)(lambda params: published.put_nowait(params))
    await client.start_io(lint.RAWGUARD, "server", "--select=all")
    await client.initialize_async(types.InitializeParams(types.ClientCapabilities()))
    results = {}
    for path in paths:
        uri, text, seconds = path.as_uri(), path.read_text(errors="replace"), []
        for version in range(1 + EDITS):
            start = time.perf_counter()
            if version:
                change = types.TextDocumentContentChangeWholeDocument(text + "\n" * version)
                document = types.VersionedTextDocumentIdentifier(version, uri)
                client.text_document_did_change(types.DidChangeTextDocumentParams(document, [change]))
            else:
                item = types.TextDocumentItem(uri, "", version, text)
                client.text_document_did_open(types.DidOpenTextDocumentParams(item))
            while ((answer := await published.get()).uri, answer.version) != (uri, version):
                pass
            seconds.append(time.perf_counter() - start)
        results[path] = seconds, sorted(each.code for each in answer.diagnostics if each.code)
        client.text_document_did_close(types.DidCloseTextDocumentParams(types.TextDocumentIdentifier(uri)))
    await client.shutdown_async(None)
    client.exit(None)
    await client.stop()
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("project")
    parser.add_argument("--files", type=int, default=60)
    options = parser.parse_args()
    project = (options.corpus / options.project).resolve()
    whole = json.loads(
        lint.timed([lint.RAWGUARD, "check", "--format=json", "--select=all"], project, 1).output
    )
    rules: dict[Path, list[str]] = {}
    for finding in whole:
        for name in {place["path"] for place in (finding, *finding.get("related", ()))}:
            rules.setdefault(project / name, []).append(finding["rule"])
    unit = lint.timed(lint_peers.GREP, options.corpus, 7).seconds
    print(f"One grep: {unit:.2f} s")
    sources = [path for path in project.rglob("*") if path.suffix in lint.SUFFIXES]
    for what, paths in (("any file", sources), ("a file with findings", rules)):
        results = asyncio.run(answer_times(random.Random(0).sample(sorted(paths), options.files // 2)))
        opens = [seconds[0] / unit for seconds, _ in results.values()]
        edits = [each / unit for seconds, _ in results.values() for each in seconds[1:]]
        differing = sum(found != sorted(rules.get(path, [])) for path, (_, found) in results.items())
        print(
            f"{what}, in greps: on an edit, median {statistics.median(edits):.2f}, worst {max(edits):.1f}; "
            f"on opening, median {statistics.median(opens):.2f}, worst {max(opens):.1f}; "
            f"{differing} of {len(results)} differ from the whole project's findings"
        )


if __name__ == "__main__":
    main()
