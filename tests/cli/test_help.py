import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import click
import pytest

from sublet.cli import main
from sublet.cli.examples import EXAMPLES
from tests.repository import ROOT

IMPORTS_OF_HELP = """
import sys
before = set(sys.modules)
from sublet.cli import main
for words in ([], *([name] for name in main.commands)):
    main([*words, "--help"], standalone_mode=False)
print(*set(sys.modules) - before, file=sys.stderr)
"""

COMPLETING = {
    "bash": (
        'eval "$(sublet completion bash)"; COMP_WORDS=(sublet simulate --clu); COMP_CWORD=2;'
        '_sublet_completion sublet; echo "${COMPREPLY[@]}"'
    ),
    # Zsh offers completions only at a terminal, so the function that would offer them prints them.
    "zsh": (
        'autoload -U compinit; compinit -uD; eval "$(sublet completion zsh)";'
        "_describe() { print -l -- ${(P)3} }; words=(sublet simulate --clu); CURRENT=3; $_comps[sublet]"
    ),
    "fish": "sublet completion fish | source; complete --do-complete 'sublet simulate --clu'",
}


def test_help_loads_no_library_but_click():
    result = subprocess.run(
        [sys.executable, "-c", IMPORTS_OF_HELP], capture_output=True, text=True, check=True
    )
    loaded = set(result.stderr.split())
    assert {name.partition(".")[0] for name in loaded} - sys.stdlib_module_names == {"click", "sublet"}
    assert "asyncio" not in loaded


def test_the_version_is_the_project_s(sublet):
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert sublet("--version").output == f"sublet {version}\n"


def test_the_list_of_commands_cuts_no_summary_short(sublet):
    listed = " ".join(sublet("--help").output.split())
    for name, command in main.commands.items():
        first_sentence = re.split(r"(?<!\.)\.\s", " ".join(command.help.split()))[0]
        assert f"{name} {first_sentence}" in listed


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_command_shows_its_examples_and_would_accept_them(sublet, name):
    shown, command = sublet(f"{name} --help").output, main.commands[name]
    for example in EXAMPLES[name]:
        assert all(line in shown for line in example.splitlines())
        line = re.search(rf"sublet {name}\b(.*?)(?: [>|] |\)\"$|$)", example.replace("\\\n", ""))[1]
        try:
            command.make_context(name, shlex.split(line))
        except click.BadParameter as error:
            # The files that an example names are the reader's.
            assert "does not exist" in error.message


@pytest.mark.parametrize(
    "shell", ["bash", *(pytest.param(each, marks=pytest.mark.interop) for each in ("zsh", "fish"))]
)
def test_a_shell_completes_an_option(shell, tmp_path):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    offered = subprocess.run(
        [shell, "-c", COMPLETING[shell]],
        env={"PATH": path, "HOME": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert re.findall(r"^--\w+", offered.stdout, re.MULTILINE) == ["--cluster"], offered.stderr
