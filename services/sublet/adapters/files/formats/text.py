"""Reads a file as lines of UTF-8 text, whatever its line endings, and unpacks it if it is gzipped."""

import gzip
import io
import re
import zlib
from pathlib import Path
from typing import IO

from sublet.adapters.files.errors import BadInputError, Problem
from sublet.api import utf8

_CHUNK_BYTES = 2**20
_GZIP = b"\x1f\x8b"
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_HOW_TO_SAVE = 'Save the file as UTF-8, which a spreadsheet calls "CSV UTF-8".'
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x19]")


def read_lines(path: Path, largest_mib: int = 1024) -> list[str]:
    """The lines without their endings, split as an editor would split them. A blank file is an error."""
    line = None
    try:
        text = _decode(_read_bytes(path, largest_mib))
    except (gzip.BadGzipFile, EOFError, zlib.error):
        message = "The gzip data is damaged or cut short."
    except OSError as error:
        message = f"{error.strerror}."
    except utf8.NotUtf8Error as error:
        line = error.line
        message = f"This line is not UTF-8. {_HOW_TO_SAVE}"
    except ValueError as error:
        message = str(error)
    else:
        # Files that were joined with `cat` have byte-order marks at the start of later lines too.
        text = text.replace("\n\ufeff", "\n").rstrip("\x1a")
        if control := _CONTROL.search(text, endpos=_CHUNK_BYTES):
            line = text.count("\n", 0, control.start()) + 1
            message = f"This line holds the control character U+{ord(control[0]):04X}. {_HOW_TO_SAVE}"
        elif text and not text.isspace():
            return text.split("\n")
        else:
            message = "The file is empty."
    raise BadInputError(Problem(path, line, message))


def _read_bytes(path: Path, largest_mib: int) -> bytes:
    with path.open("rb") as file:
        content = _drain(file, largest_mib)
    if content.startswith(_GZIP):
        return _drain(gzip.GzipFile(fileobj=io.BytesIO(content)), largest_mib)
    return content


def _drain(file: IO[bytes] | gzip.GzipFile, largest_mib: int) -> bytes:
    content = io.BytesIO()
    while content.write(file.read(_CHUNK_BYTES)):
        if content.tell() > largest_mib * 2**20:
            raise ValueError(f"The file holds more than {largest_mib:,} MiB. Split it.")
    return content.getvalue()


def _decode(content: bytes) -> str:
    if content.startswith(_WORKBOOKS):
        raise ValueError("This is a workbook or a zip archive, not text. Save it as CSV, or unpack it.")
    return utf8.decode(content).replace("\r\n", "\n").replace("\r", "\n")
