"""The end of a command's output, as a result that says whatever it lacks."""

TAIL_BYTES = 8 * 1024
"""It fits in a result even if JSON spells every byte with six."""

_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))


class Tail:
    def __init__(self) -> None:
        self._kept = b""
        self._total_bytes = 0

    def add(self, chunk: bytes) -> None:
        self._total_bytes += len(chunk)
        self._kept = (self._kept + chunk)[-TAIL_BYTES:]

    def text(self) -> str:
        kept, note = self._kept, ""
        if self._total_bytes > TAIL_BYTES:
            # The cut may have fallen inside a character.
            kept = kept[:3].lstrip(_CONTINUATION_BYTES) + kept[3:]
            note = f"[The first {self._total_bytes - len(kept):,} bytes of output are left out.]\n"
        try:
            return note + kept.decode()
        except UnicodeDecodeError:
            # The task has run, so to refuse its output would only lose it.
            escaped = kept.decode(errors="backslashreplace")
            return f"{note}[The output is not UTF-8. Each invalid byte is written as \\xNN.]\n{escaped}"
