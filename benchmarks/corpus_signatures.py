"""Usage: corpus_signatures.py FOLDER

Does every literal `RawKernel` or `RawModule` source under FOLDER that compiles yield its signatures?
Needs NVRTC and no GPU. A source is literal if it is made of constants and of names bound once to those.
Nothing in FOLDER is imported or run.

Two checks stand apart from the debug information that rawguard reads. An ordinary compilation says which
kernels there are. A second one must accept `static_assert(same<decltype(kernel), void(SIGNATURE)>)`.
"""

import ast
import collections
import contextlib
import re
import statistics
import sys
import time
from dataclasses import replace
from pathlib import Path

import cupy

from rawguard.runtime import CudaCallError, Kernel, RawguardError
from rawguard.runtime.launch.nvrtc import Program, compile_to_ptx, program_of

ARCHITECTURE = 90
POSITIONAL = ("code", "name", "options")
TEMPLATE = re.compile(r"template\s*<([^<>]*)>\s*__global__\s+void\s+(\w+)")
SAME = """
template <class, class> struct rawguard_same { static const bool value = false; };
template <class F> struct rawguard_same<F, F> { static const bool value = true; };
"""


class NotLiteralError(Exception):
    pass


def literal(node, names):
    """The value of an expression made of constants. `names` maps a name to the expressions bound to it."""
    match node:
        case ast.Constant(value):
            return value
        case ast.Name(name) if len(names.get(name, ())) == 1:
            return literal(names[name][0], names | {name: ()})
        case ast.List(items) | ast.Tuple(items):
            return tuple(literal(item, names) for item in items)
        case ast.BinOp(left, ast.Add(), right):
            return literal(left, names) + literal(right, names)
        case ast.JoinedStr(parts):
            return "".join(str(literal(part, names)) for part in parts)
        case ast.FormattedValue(value, -1, None):
            return literal(value, names)
        case ast.ListComp(item, [ast.comprehension(ast.Name(name), items, [])]):
            return tuple(literal(item, names | {name: [ast.Constant(v)]}) for v in literal(items, names))
    raise NotLiteralError


def calls_in(scope, outer):
    """Each call, with the names that it can see."""
    nodes, inner, pending = [], [], list(ast.iter_child_nodes(scope))
    while pending:
        node = pending.pop()
        is_scope = isinstance(node, (ast.FunctionDef, ast.Lambda, ast.ClassDef))
        (inner if is_scope else nodes).append(node)
        pending += () if is_scope else ast.iter_child_nodes(node)
    assigned = {
        target: node.value for node in nodes if isinstance(node, ast.Assign) for target in node.targets
    }
    bound = collections.defaultdict(list)
    for node in nodes:
        if isinstance(node, ast.arg) or (isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)):
            bound[getattr(node, "id", None) or node.arg].append(assigned.get(node))
    yield from ((node, outer | bound) for node in nodes if isinstance(node, ast.Call))
    for node in inner:
        yield from calls_in(node, outer | bound)


def programs_in(folder, counts):
    for path in sorted(folder.rglob("*.py")):
        text = path.read_text(errors="replace")
        if "RawKernel" not in text and "RawModule" not in text:
            continue
        for call, names in calls_in(ast.parse(text), {}):
            if ast.unparse(call.func).rpartition(".")[2] not in ("RawKernel", "RawModule"):
                continue
            counts["constructor calls"] += 1
            settings = {}
            for key, node in [
                *zip(POSITIONAL, call.args, strict=False),
                *((k.arg, k.value) for k in call.keywords),
            ]:
                try:
                    settings[key] = literal(node, names)
                except NotLiteralError:
                    settings[key] = None
            if isinstance(settings.get("code"), str):
                counts["with a literal source"] += 1
                translate = bool(settings.get("translate_cucomplex"))
                raw = cupy.RawKernel(
                    settings["code"], "", settings.get("options") or (), translate_cucomplex=translate
                )
                program = program_of(raw)
                place = f"{path.relative_to(folder)}:{call.lineno}"
                yield place, Program(program.source, program.options, settings.get("name_expressions") or ())


def with_instances(program):
    """Where the instances of its kernel templates are not named literally, it gets some that compile."""
    if program.expressions:
        return program
    expressions = []
    for parameters, name in TEMPLATE.findall(program.source):
        for other in ("int", "double"):
            expression = f"{name}<{', '.join(['double'] + [other] * parameters.count(','))}>"
            with contextlib.suppress(CudaCallError):
                compile_to_ptx(replace(program, expressions=(expression,)), ARCHITECTURE)
                expressions.append(expression)
                break
    return replace(program, expressions=tuple(expressions))


def check(program, compiled, seconds):
    """The number of kernels, once each has given a signature that the compiler agrees with."""
    names = {symbol: expression for expression, symbol in compiled.symbols.items()}
    asserts, symbols = [], re.findall(r"\.entry\s+([\w$]+)", compiled.ptx)
    start = time.perf_counter()
    for symbol in symbols:
        # What RawModule.get_function returns, which itself needs a GPU.
        raw = cupy.RawKernel(program.source, symbol, program.options)
        raw.__setstate__(raw.__getstate__() | {"name_expressions": program.expressions})
        kernel = Kernel.wrap(raw)
        name = names.get(symbol, kernel.name)
        asserts.append(
            f'static_assert(rawguard_same<decltype({name}), void({kernel.signature})>::value, "{name}");'
        )
    if symbols:
        seconds.append(time.perf_counter() - start)
        compile_to_ptx(Program(program.source + SAME + "\n".join(asserts), program.options), ARCHITECTURE)
    return len(symbols)


def main(folder):
    counts, seconds, seen = collections.Counter(), [], set()
    for place, program in programs_in(folder, counts):
        if program in seen:
            continue
        seen.add(program)
        counts["distinct sources"] += 1
        program = with_instances(program)
        try:
            compiled = compile_to_ptx(program, ARCHITECTURE)
        except CudaCallError as error:
            print(f"{place}: does not compile: {str(error).splitlines()[1]}")
            continue
        counts["that compile"] += 1
        try:
            kernels = check(program, compiled, seconds)
        except RawguardError as error:
            print(f"{place}: FAILED: {error}")
            counts["failures"] += 1
            continue
        counts["kernels with a confirmed signature"] += kernels
        if not kernels:
            print(f"{place}: compiles to no kernel")
            counts["sources with no kernel"] += 1
    for label, count in {**counts, "failures": counts["failures"]}.items():
        print(f"{count:6} {label}")
    print(
        f"seconds for a source's signatures: median {statistics.median(seconds):.3f}, most {max(seconds):.2f}"
    )
    return 1 if counts["failures"] else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])) if len(sys.argv) == 2 else __doc__)
