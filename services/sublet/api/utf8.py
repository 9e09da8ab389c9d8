"""Decodes UTF-8, with or without a byte-order mark. Sublet guesses no other encoding."""


class NotUtf8Error(ValueError):
    """The message names the line but quotes none of it, since the content may be a secret."""

    def __init__(self, line: int) -> None:
        super().__init__(f"line {line} is not UTF-8. Save the file as UTF-8")
        self.line = line


def decode(content: bytes) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise NotUtf8Error(len(error.object[: error.start + 1].splitlines())) from None
