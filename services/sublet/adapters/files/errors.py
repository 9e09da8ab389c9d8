"""How a reader reports what is wrong with a file, and on which line."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

_MOST_PROBLEMS = 20

Refuse = Callable[[int, str], None]
"""Reports a problem on a line of the file that is being read. Reading then continues."""


class Problem(NamedTuple):
    file: Path
    line: int | None
    message: str

    def __str__(self) -> str:
        place = self.file if self.line is None else f"{self.file}:{self.line}"
        return f"{place}: {self.message}"


class BadInputError(Exception):
    """A file cannot be used. The message has one line for each problem."""

    def __init__(self, *problems: Problem) -> None:
        super().__init__(*problems)
        self.problems = problems

    def __str__(self) -> str:
        lines = [str(problem) for problem in self.problems[:_MOST_PROBLEMS]]
        if more := self.problems[_MOST_PROBLEMS:]:
            lines.append(f"{more[0].file}: More problems follow these {_MOST_PROBLEMS}.")
        return "\n".join(lines)


class Problems:
    """Collects problems, so that one run shows many. It raises when its block ends, or at the limit."""

    def __init__(self) -> None:
        self._found: list[Problem] = []

    def add(self, file: Path, line: int | None, message: str) -> None:
        self._found.append(Problem(file, line, message))
        if len(self._found) > _MOST_PROBLEMS:
            raise BadInputError(*self._found)

    @contextmanager
    def collected(self) -> Iterator[None]:
        """Record the problems that this block raises, and continue after the block."""
        try:
            yield
        except BadInputError as error:
            for problem in error.problems:
                self.add(*problem)

    def __enter__(self) -> "Problems":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None and self._found:
            raise BadInputError(*self._found)
