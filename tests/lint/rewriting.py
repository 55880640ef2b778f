"""Rewrites code at random, in ways that change nothing of what it does."""

import ast
import io
import re
import tokenize
from itertools import pairwise

import tree_sitter_cpp
from tree_sitter import Language, Parser

REMARK = "numpy, not torch: x[:] = (DeviceGuard, 'cuda {"
CPP_TOKEN = re.compile(
    r"""(?P<kept>R"(\w*)\([\s\S]*?\)\2"|/\*[\s\S]*?\*/|(?://|\#)(?:.*\\\n)*.*\n?)"""
    r"""|\w*"(?:\\.|[^"\n])*"|'(?:\\.|[^'])'|\.?\d(?:[eE][+-]|[\w.'])*|\w+|<<<|>>>|\.\.\.|\[\[|\]\]|->|::"""
    r"""|&&|\|\||\+\+|--|(?:<<|>>|[-+*/%&|^<>=!])=?|\S"""
)
CPP_VALUES = (
    "call_expression",
    "field_expression",
    "number_literal",
    "binary_expression",
    "subscript_expression",
)


def inserted(code, insertions):
    """Return the bytes with each `(offset, text)` put in, or with a third item that many bytes replaced."""
    for offset, text, *length in sorted(insertions, reverse=True):
        code = code[:offset] + text.encode() + code[offset + sum(length) :]
    return code


def walk(node):
    yield node
    for child in node.children:
        yield from walk(child)


def cpp_nodes(code):
    """Yield the nodes of the functions that parse. The grammar is shown a launch as two calls."""
    plain = code.replace(b"<<<", b"(  ").replace(b">>>(", b"  )(")
    plain = re.sub(rb"__(?:global|device|host|shared|restrict)__", lambda word: b" " * len(word[0]), plain)
    root = Parser(Language(tree_sitter_cpp.language())).parse(plain).root_node
    functions = (node for node in walk(root) if node.type == "function_definition" and not node.has_error)
    return [list(walk(function.child_by_field_name("body") or function)) for function in functions]


def cpp_with_gaps(code, rng):
    def spaced(token):
        gap = rng.choice([f" /* {REMARK} */ ", f" // {REMARK}\n", "\n", f" /*{' long' * 500} */ "])
        return token[0] if token["kept"] or rng.random() < 0.6 else token[0] + gap

    return CPP_TOKEN.sub(spaced, code.decode()).encode()


def cpp_with_parentheses(code, rng):
    def is_value(node):
        parent = node.parent
        is_given = parent.type == "argument_list" or node == parent.child_by_field_name("value")
        return is_given and node.type in CPP_VALUES and parent.type != "case_statement"

    chosen = {node for nodes in cpp_nodes(code) for node in nodes if is_value(node)}
    spans = sorted(node.byte_range for node in chosen)
    spans = [span for span in spans if rng.random() < 0.5]
    return inserted(code, [each for start, end in spans for each in ((start, "("), (end, ")"))])


def cpp_with_other_names(code, rng):
    changes = {}
    for nodes in cpp_nodes(code):
        declarators = (
            node.child_by_field_name("declarator") for node in nodes if node.type == "init_declarator"
        )
        names = sorted(
            {each.text for node in declarators for each in walk(node) if each.type == "identifier"}
        )
        fresh = {name: f"v{rng.randrange(10**6)}" for name in names}
        # One that hides a parameter, or that a macro of the file uses, keeps its name.
        head = nodes[0].parent.child_by_field_name("declarator").text + b" ".join(
            re.findall(rb"#define(?:.*\\\n)*.*", code)
        )
        for node in nodes:
            if (
                node.type == "identifier"
                and node.text in fresh
                and node.text not in re.findall(rb"\w+", head)
            ):
                changes.setdefault(node.start_byte, (node.start_byte, fresh[node.text], len(node.text)))
    return inserted(code, changes.values())


def offsets_of(code):
    starts = [0, *(match.end() for match in re.finditer(rb"\n", code))]
    return lambda line, column: starts[line - 1] + column


def python_with_gaps(code, rng):
    offset, insertions, depth, strings = offsets_of(code), [], 0, 0
    tokens = list(tokenize.tokenize(io.BytesIO(code).readline))
    for token, following in pairwise(tokens):
        depth += token.type == tokenize.OP and (token.string in "([{") - (token.string in ")]}")
        strings += {"FSTRING_START": 1, "FSTRING_END": -1}.get(tokenize.tok_name[token.type], 0)
        is_between = all(
            each.string.strip() and each.type not in (tokenize.COMMENT, tokenize.ENCODING)
            for each in (token, following)
        )
        if is_between and not strings and rng.random() < 0.4:
            column = len(token.line.splitlines()[-1][: token.end[1]].encode())
            gaps = [f"  # {REMARK}\n", "\n", "  "] if depth else [" \\\n", "  "]
            insertions.append((offset(token.end[0], column), rng.choice(gaps)))
    return inserted(code, insertions)


def python_nodes(tree):
    """Yield the nodes outside f-strings and patterns."""
    yield tree
    for child in ast.iter_child_nodes(tree):
        if not isinstance(child, ast.JoinedStr | ast.pattern):
            yield from python_nodes(child)


def python_with_parentheses(code, rng):
    offset, insertions = offsets_of(code), []
    for node in python_nodes(ast.parse(code)):
        is_read = isinstance(node, ast.expr) and isinstance(getattr(node, "ctx", ast.Load()), ast.Load)
        if is_read and not isinstance(node, ast.Starred | ast.Slice | ast.Tuple) and rng.random() < 0.3:
            insertions += [
                (offset(node.lineno, node.col_offset), "("),
                (offset(node.end_lineno, node.end_col_offset), ")"),
            ]
    return inserted(code, insertions)


def python_with_other_names(code, rng):
    offset, changes = offsets_of(code), {}
    for function in (node for node in ast.walk(ast.parse(code)) if isinstance(node, ast.FunctionDef)):
        nodes = list(ast.walk(function))
        names = [node for node in nodes if isinstance(node, ast.Name)]
        kept = {node.arg for node in nodes if isinstance(node, ast.arg)}
        kept.update(*(node.names for node in nodes if isinstance(node, ast.Global | ast.Nonlocal)))
        kept.update(node.id for node in set(names).difference(python_nodes(function)))
        kept.update(node.asname or node.name for node in nodes if isinstance(node, ast.alias))
        stored = sorted({node.id for node in names if isinstance(node.ctx, ast.Store)} - kept)
        fresh = {name: f"v{rng.randrange(10**6)}" for name in stored if name != "_"}
        for node in (node for node in names if node.id in fresh):
            start = offset(node.lineno, node.col_offset)
            changes.setdefault(start, (start, fresh[node.id], len(node.id.encode())))
    return inserted(code, changes.values())


REWRITES = {
    "gaps": (cpp_with_gaps, python_with_gaps),
    "parentheses": (cpp_with_parentheses, python_with_parentheses),
    "names": (cpp_with_other_names, python_with_other_names),
}
