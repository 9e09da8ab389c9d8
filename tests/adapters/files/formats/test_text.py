import gzip
from pathlib import Path

import pytest

from sublet.adapters.files.formats.text import read_lines


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_utf8_is_read_with_or_without_its_mark_and_gzip(write, pack, encoding):
    assert read_lines(write("f", pack("café\r\n5 €".encode(encoding)))) == ["café", "5 €"]


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        ("résumé.txt\n".encode() + b"caf\xe9\n", "f:2: This line is not UTF-8."),
        (b"\xef\xbb\xbfa\r\nb\r\xe9", "f:3: This line is not UTF-8."),
        ("a\nb".encode("utf-16"), "f:1: This line is not UTF-8."),
        ("a\nb".encode("utf-16-le"), "f:1: This line holds the control character U+0000."),
    ],
)
def test_any_other_encoding_is_refused_with_its_line_and_how_to_save_it(write, refusal, content, problem):
    advice = 'Save the file as UTF-8, which a spreadsheet calls "CSV UTF-8".'
    assert refusal(read_lines, write("f", content)) == [f"{problem} {advice}"]


def test_only_a_mark_that_begins_a_joined_file_is_dropped(write):
    assert read_lines(write("f", "\ufeffa\n\ufeffb\ufeffc".encode())) == ["a", "b\ufeffc"]


def test_lines_are_those_that_an_editor_shows(write):
    assert read_lines(write("f", "a\rb\r\nc\u2028d\ne".encode())) == ["a", "b", "c\u2028d", "e"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "The file is empty."),
        (b"\xef\xbb\xbf \r\n", "The file is empty."),
        (b"PK\3\4", "This is a workbook"),
        (gzip.compress(b"id,tenant\n" * 100, mtime=0)[:-12], "The gzip data is damaged"),
    ],
)
def test_what_is_no_text_is_refused(write, refusal, content, message):
    [line] = refusal(read_lines, write("f", content))
    assert line.startswith(f"f: {message}")


def test_what_cannot_be_opened_is_refused(refusal, tmp_path):
    assert refusal(read_lines, Path("nowhere.csv")) == ["nowhere.csv: No such file or directory."]
    assert refusal(read_lines, tmp_path) == [f"{tmp_path}: Is a directory."]
