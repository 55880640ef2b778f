"""`rawguard server`, through pygls's client. `rawguard check` on the saved files is the oracle."""

import asyncio
import random
import sys
from collections import defaultdict

import pytest
from lsprotocol import types
from pygls.lsp.client import LanguageClient
from pygls.workspace import TextDocument

BINDING = """#include <torch/extension.h>
void launch(float* data);
void scale(torch::Tensor x) {
  TORCH_CHECK(x.is_cuda() && x.is_contiguous());
  launch(x.data_ptr<float>());
}
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("scale", &scale); }
"""
IDLE = "void launch(float* data) {\n}\n"
LAUNCH = "void launch(float* data) {\n  kernel<<<1, 1, 0, at::cuda::getCurrentCUDAStream()>>>(data);\n}\n"
RAW = "void start() { cudaSetDevice(1); use(); }\n"


class Editor:
    """Drives a real server, one step at a time."""

    def __init__(self, root, runner, *flags):
        self.root, self._wait = root, lambda step: runner.run(asyncio.wait_for(step, 60))
        self._client, self._texts, self._version = LanguageClient("test", "1"), {}, 0
        self._published = defaultdict(asyncio.Queue)
        self._client.feature(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)(
            lambda params: self._published[params.uri].put_nowait(params)
        )
        self._wait(self._client.start_io(sys.executable, "-m", "rawguard", "server", *flags))
        self._ask("initialize_async", types.InitializeParams(types.ClientCapabilities()))

    def _ask(self, method, params):
        async def ask():
            answer = getattr(self._client, method)(params)
            return await answer if answer else None

        return self._wait(ask())

    def uri(self, name):
        return (self.root / name).as_uri()

    def type(self, name, text):
        """Give a file a new text without saving it, and return its diagnostics."""
        self._version += 1
        uri, version = self.uri(name), self._version
        if name in self._texts:
            document = types.VersionedTextDocumentIdentifier(version, uri)
            change = types.DidChangeTextDocumentParams(
                document, [types.TextDocumentContentChangeWholeDocument(text)]
            )
            self._ask("text_document_did_change", change)
        else:
            item = types.TextDocumentItem(uri, "cuda", version, text)
            self._ask("text_document_did_open", types.DidOpenTextDocumentParams(item))
        self._texts[name] = text
        while (published := self._wait(self._published[uri].get())).version != version:
            pass
        return list(published.diagnostics)

    def next_diagnostics(self, name):
        return list(self._wait(self._published[self.uri(name)].get()).diagnostics)

    def close(self, name):
        del self._texts[name]
        self._ask("text_document_did_close", types.DidCloseTextDocumentParams(self._named(name)))

    def hover(self, name, position):
        return self._ask("text_document_hover_async", types.HoverParams(self._named(name), position))

    def actions(self, name, diagnostic):
        params = types.CodeActionParams(
            self._named(name), diagnostic.range, types.CodeActionContext([diagnostic])
        )
        return self._ask("text_document_code_action_async", params)

    def applied(self, action, name, text):
        document = TextDocument(self.uri(name), text)
        for edit in reversed(action.edit.changes[self.uri(name)]):
            document.apply_change(types.TextDocumentContentChangePartial(edit.range, edit.new_text))
        return document.source

    def _named(self, name):
        return types.TextDocumentIdentifier(self.uri(name))

    def quit(self):
        self._ask("shutdown_async", None)
        self._ask("exit", None)
        self._wait(self._client.stop())


@pytest.fixture
def editor(project):
    (project.root / ".git").mkdir(exist_ok=True)
    with asyncio.Runner() as runner:
        editor = Editor(project.root, runner)
        yield editor
        editor.quit()


def codes(diagnostics):
    return [each.code for each in diagnostics]


def test_unsaved_text_has_the_findings_that_check_gives_once_it_is_saved(project, editor):
    text = f'const char* s = "😀"; {RAW}'
    (shown,) = editor.type("new file.cu", text)
    project.write("new file.cu", text)
    (found,) = project.findings()
    assert (shown.code, shown.range.start.line + 1) == (found["rule"], found["line"])
    assert found["message"] in shown.message and found["help"] in shown.message
    units = text.encode("utf-16-le")[2 * shown.range.start.character : 2 * shown.range.end.character]
    assert units.decode("utf-16-le") == "cudaSetDevice"
    assert editor.type("new file.cu", "") == []


def test_a_coding_line_does_not_decode_an_editors_text_again(editor):
    line = 'def f(): "é"; cupy.cuda.runtime.setDevice(1); use()'
    (shown,) = editor.type("a.py", f"# coding: latin-1\nimport cupy\n{line}\n")
    assert line[shown.range.start.character : shown.range.end.character] == "setDevice"


def test_an_edit_in_one_file_shows_in_the_others_with_related_places(project, editor):
    project.write("binding.cpp", BINDING)
    project.write("kernel.cu", IDLE)
    assert editor.type("binding.cpp", BINDING) == []
    (at_launch,) = editor.type("kernel.cu", LAUNCH)
    while not (at_entry := editor.next_diagnostics("binding.cpp")):
        pass
    assert (at_launch.code, at_launch.range.start.line) == ("unguarded-launch", 1)
    assert at_launch.related_information[0].location == types.Location(
        editor.uri("binding.cpp"), at_entry[0].range
    )
    assert types.Location(editor.uri("kernel.cu"), at_launch.range) in [
        each.location for each in at_entry[0].related_information
    ]
    editor.close("kernel.cu")  # Its edit is discarded.
    assert editor.next_diagnostics("kernel.cu") == []
    assert editor.next_diagnostics("binding.cpp") == []


def test_changes_on_disk_are_seen(project, editor):
    project.write("binding.cpp", BINDING)
    assert editor.type("binding.cpp", BINDING) == []
    for text, expected in ((LAUNCH, ["unguarded-launch"]), (IDLE, []), (LAUNCH, ["unguarded-launch"])):
        path = project.write("kernel.cu", text)
        assert codes(editor.type("binding.cpp", BINDING)) == expected
    path.unlink()
    assert editor.type("binding.cpp", BINDING) == []


def test_the_config_and_the_baseline_hold(project, editor):
    project.write("a.cu", RAW)
    assert codes(editor.type("a.cu", RAW)) == ["raw-set-device"]
    project.run("check", "--write-baseline", "known.json")
    project.write("rawguard.toml", 'baseline = "known.json"\nexclude = ["vendor"]')
    assert [each.range.start.line for each in editor.type("a.cu", RAW + RAW.replace("start", "other"))] == [1]
    assert editor.type("vendor/a.cu", RAW) == []
    project.write("rawguard.toml", "selct = []")
    (fault,) = editor.type("a.cu", RAW)
    assert "did you mean `select`" in fault.message


@pytest.mark.slow
@pytest.mark.parametrize("text", [BINDING, BINDING.replace("\n", "\r\n"), BINDING.rstrip()])
def test_the_actions_write_what_the_command_line_does(project, editor, text):
    project.write("kernel.cu", LAUNCH)
    path = project.write("binding.cpp", text.encode())
    (shown,) = editor.type("kernel.cu", LAUNCH)
    fix, ignore = editor.actions("kernel.cu", shown)
    for action, flags in ((fix, ["--fix", "--unsafe-fixes"]), (ignore, ["--add-ignores"])):
        path.write_bytes(text.encode())
        assert project.run("check", *flags).status == 0
        assert editor.applied(action, "binding.cpp", text) == path.read_bytes().decode() != text


def test_a_fix_brings_along_what_must_move_with_it(project, editor):
    start = "void start(float* p) { k<<<1, 1>>>(p); }\n"
    entry = "void f(at::Tensor x) { c10::cuda::CUDAGuard guard(x.device()); start(p); k<<<1, 1>>>(p); }\n"
    head, entry = "#include <torch/extension.h>\n", entry + 'PYBIND11_MODULE(name, m) { m.def("f", &f); }\n'
    path = project.write("a.cu", head + start + entry)
    first, second = editor.type("a.cu", head + start + entry)
    assert project.run("check", "--fix", "--unsafe-fixes").status == 0
    for shown in (first, second):
        fix, _ = editor.actions("a.cu", shown)
        assert editor.applied(fix, "a.cu", head + start + entry) == path.read_text()
    project.write("b.cu", head + start)
    path.write_text(head + entry)
    fix, *_ = editor.actions("a.cu", editor.type("a.cu", head + entry)[0])
    texts = {"a.cu": head + entry, "b.cu": head + start}
    assert project.run("check", "--fix", "--unsafe-fixes").status == 0
    for name, text in texts.items():
        assert editor.applied(fix, name, text) == (project.root / name).read_text() != text


def test_an_action_may_change_a_last_line_that_has_no_end(editor):
    text = "#define START() \\\n  use(); cudaSetDevice(1)"
    (shown,) = editor.type("a.cu", text)
    changed = editor.applied(editor.actions("a.cu", shown)[-1], "a.cu", text)
    assert changed.startswith(text) and editor.type("a.cu", changed) == []


def test_hovering_over_a_finding_shows_its_rules_page(project, editor):
    (shown,) = editor.type("a.cu", RAW)
    assert editor.hover("a.cu", shown.range.start).contents.value == project.run("rule", "raw-set-device").out
    assert editor.hover("a.cu", types.Position(0, 0)) is None


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a.cu", "a.py"])
def test_it_survives_half_typed_code(editor, name):
    python = 'import cupy\ndef f(x):\n    """Doc."""\n    with cupy.cuda.Device(1):\n        cupy.cuda.runtime.setDevice(x[0])\n'
    text = python if name == "a.py" else BINDING + LAUNCH + RAW
    whole = editor.type(name, text)
    rng = random.Random(0)
    for _ in range(25):
        start = rng.randrange(len(text))
        for shown in editor.type(name, text[:start] + rng.choice(["", text[start + rng.randrange(9) :]])):
            assert "a bug in rawguard" not in shown.message
            editor.actions(name, shown)
    assert editor.type(name, text) == whole != []


def test_a_file_that_is_largely_unread_says_so_and_other_languages_are_left_alone(editor):
    *_, gap = editor.type("a.py", 'import cupy\ns = """\ncupy.cuda.runtime.setDevice(1)\n')
    assert "never closed" in gap.message
    assert editor.type("notes.md", RAW) == []
