"""How headers, folders and Python modules depend on one another."""

import ast
import graphlib
import re

from support import REPOSITORY

ROOT = REPOSITORY / "python"
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.glob("burnish/**/*.py*")
    if path.suffix != ".pyc"
}
COMPILED = "burnish.tensorrt._bindings"
CPP_FILES = [
    path.relative_to(REPOSITORY)
    for folder in ("src", "include", "compat", "providers", "python")
    for path in (REPOSITORY / folder).rglob("*")
    if path.suffix in (".h", ".cpp", ".cuh")
]
# These public headers hold plain types, which every folder may use.
VOCABULARY = {
    "custom_op.h",
    "error.h",
    "formats.h",
    "log.h",
    "options.h",
    "plugin.h",
    "types.h",
    "weights.h",
}


def includes_of(path):
    for name in re.findall(r'^#include ["<](.+)[">]', (REPOSITORY / path).read_text(), re.M):
        places = (path.parent, "src", "include", "compat", "compat/include", "python")
        found = ((REPOSITORY / place / name).relative_to(REPOSITORY) for place in places)
        yield from [each for each in found if each in CPP_FILES][:1]


def folder_of(path):
    if path.parts[0] == "include":
        return "src/support" if path.name in VOCABULARY else "include"
    return "/".join(path.parts[:2]) if path.parts[0] == "src" else path.parts[0]


def allowed_uses():
    """From the table in the architecture: for each folder, those listed and what they may use."""
    page = (REPOSITORY / "docs/architecture.md").read_text()
    table = page.split("| Folder | Its job | May use |\n")[1].split("\n\n")[0]
    listed = {}
    for row in table.splitlines()[1:]:
        folders, _, uses = row.strip("|").split("|")
        for folder in re.findall(r"`(.+?)/?`", folders):
            names = re.findall(r"\w+", uses)
            listed[folder] = {n if n in ("include", "compat") else f"src/{n}" for n in names}
    allowed = {}
    for folder in graphlib.TopologicalSorter(listed).static_order():
        allowed[folder] = {folder}.union(*(allowed[used] for used in listed[folder]))
    return allowed


def test_folders_use_only_what_the_architecture_allows():
    allowed = allowed_uses()
    assert set(allowed) == set(map(folder_of, CPP_FILES))
    assert "src/engine" not in allowed["src/passes"]
    forbidden = [
        f"{path} includes {header}"
        for path in CPP_FILES
        for header in includes_of(path)
        if folder_of(header) not in allowed[folder_of(path)]
    ]
    assert forbidden == []


def test_includes_have_no_cycle():
    graph = {str(path): set(map(str, includes_of(path))) for path in CPP_FILES}
    order = list(graphlib.TopologicalSorter(graph).static_order())
    assert order.index("src/ir/size.h") < order.index("src/ir/graph.h")


def imports_of(path):
    """Also those in functions, and those only for type checkers."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            for each in node.names:
                inner = f"{node.module}.{each.name}"
                yield inner if inner in MODULES or inner == COMPILED else node.module


def test_imports_have_no_cycle():
    graph = {name: MODULES.keys() & set(imports_of(path)) for name, path in MODULES.items()}
    order = list(graphlib.TopologicalSorter(graph).static_order())
    assert order.index("burnish._engine") < order.index("burnish")
