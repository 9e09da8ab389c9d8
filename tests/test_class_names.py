"""One name means one thing, so that a search for a class finds only that class."""

import ast
from collections import defaultdict

from tests.repository import ROOT

PACKAGE = ROOT / "services/sublet"


def test_no_class_name_is_defined_twice():
    files = defaultdict(list)
    for file in sorted(PACKAGE.rglob("*.py")):
        for node in ast.parse(file.read_bytes()).body:
            if isinstance(node, ast.ClassDef):
                files[node.name].append(file.relative_to(PACKAGE).as_posix())

    assert {name: places for name, places in files.items() if len(places) > 1} == {}
