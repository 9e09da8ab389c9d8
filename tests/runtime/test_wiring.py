"""What a service needs is declared in the wiring. An import contract holds the other half of that rule."""

import ast
import re
from pathlib import Path

from sublet import runtime
from sublet.controllers.wiring import SERVICES


def test_no_string_in_the_runtime_is_the_name_of_a_service():
    is_name = re.compile(rf"(sublet[./])?({'|'.join(SERVICES)})(/\d*)?").fullmatch
    strings = [
        (path.name, node.value)
        for path in Path(runtime.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    ]

    assert ("startup.py", "Kafka") in strings
    assert [(file, text) for file, text in strings if is_name(text)] == []
