"""The parts of the Python package use only those before them."""

import ast

from support.programs import ROOT

PACKAGE = ROOT / "src/python/shardkeep"
ORDER = [
    {"_core", "_messages", "_errors", "_results", "_options", "_placement", "_random"},
    {"_deferred", "_log"},
    {"_torch", "_launch"},
    {"_tree"},
    {"_state", "_notes"},
    {"_load", "_open", "_reader", "_checkpointer", "_sampler", "_process_group"},
    {"__init__", "__main__"},
    {"_convert"},
    {"dcp", "lightning", "huggingface", "torchtitan"},
]
LEVELS = {part: level for level, parts in enumerate(ORDER) for part in parts}
MODULES = {
    path.relative_to(PACKAGE).with_suffix("").parts: list(ast.walk(ast.parse(path.read_text())))
    for path in PACKAGE.rglob("*.py")
}


def imports_of(module):
    """Each as the parts of its path in the package."""
    for node in MODULES[module]:
        if isinstance(node, ast.ImportFrom) and node.level:
            start = (*module[: -node.level], *(node.module.split(".") if node.module else ()))
            for one in node.names:
                yield (*start, one.name) if start or one.name in LEVELS else ("__init__",)


def reached_from(modules):
    reached, waiting = set(), list(modules)
    while waiting:
        for name in imports_of(waiting.pop()):
            module = name if name in MODULES else name[:-1] or name
            if module not in reached and module in MODULES:
                waiting.append(module)
            reached.add(module)
    return reached


def test_no_part_imports_a_later_one():
    upward = [
        (module, name)
        for module in MODULES
        for name in imports_of(module)
        if LEVELS[name[0]] > LEVELS[module[0]]
    ]
    assert upward == []


def test_the_tree_needs_no_core():
    assert ("_core",) in reached_from([("_state", "walk")])
    assert ("_core",) not in reached_from(module for module in MODULES if module[0] == "_tree")


def test_the_private_names_of_pytorch_are_in_one_file():
    private = {
        (module, node.attr)
        for module, nodes in MODULES.items()
        if module[0] in ("_torch", "_tree", "_state", "_convert")
        if module != ("_torch", "private")
        for node in nodes
        if isinstance(node, ast.Attribute) and node.attr[0] == "_" and node.attr[1:2] != "_"
    }
    assert private == set()
