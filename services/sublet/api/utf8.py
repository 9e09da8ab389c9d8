"""Text is UTF-8, with or without its byte-order mark. No other encoding is guessed."""


class NotUtf8Error(ValueError):
    """The text quotes nothing of the content, which may be a secret."""

    def __init__(self, line: int) -> None:
        super().__init__(f"line {line} is not UTF-8. Save the file as UTF-8")
        self.line = line


def decode(content: bytes) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise NotUtf8Error(len(error.object[: error.start + 1].splitlines())) from None
