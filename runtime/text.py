"""Making text from people, files and models safe to store, and short enough to show."""

from __future__ import annotations

import codecs
import re

MAX_MESSAGE_CHARACTERS = 200_000

_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
_SAMPLE_BYTES = 65_536
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def clean(text: str) -> str:
    """Replace lone surrogates, which neither JSON parsers nor providers accept."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def clip(text: str, limit: int) -> str:
    """Keep the head and the tail."""
    if len(text) <= limit:
        return text
    half = limit // 2
    return f"{text[:half]}\n[... {len(text) - 2 * half:,} characters left out ...]\n{text[len(text) - half :]}"


def one_line(text: str, limit: int = 200) -> str:
    line = " ".join(text[: limit * 8].split())
    return line if len(line) <= limit else line[: limit - 3] + "..."


def inert(text: str) -> str:
    """Spell out control characters, so that a terminal shows them instead of obeying them."""
    return _CONTROLS.sub(lambda found: f"\\x{ord(found[0]):02x}", text.replace("\r\n", "\n"))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def spell_duration(seconds: float) -> str:
    for unit, size in (("d", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{max(seconds, 0):.3g} s" if seconds >= 0.1 else "0.1 s"


def detect_encoding(data: bytes) -> str | None:
    """The encoding that these bytes were saved in, or None if they are not text."""
    for mark, encoding in _BYTE_ORDER_MARKS:
        if data.startswith(mark):
            return encoding
    sample = data[:_SAMPLE_BYTES]
    if b"\0" in sample:
        return _unmarked_utf16(sample)
    try:
        data.decode()
    except UnicodeDecodeError as error:
        return _legacy_encoding(data[max(0, error.start - _SAMPLE_BYTES // 2) :][:_SAMPLE_BYTES])
    return "utf-8"


def _unmarked_utf16(sample: bytes) -> str | None:
    for encoding, low, high in (("utf-16-le", sample[::2], sample[1::2]), ("utf-16-be", sample[1::2], sample[::2])):
        mostly_latin = high.count(0) > 0.6 * len(high) and low.count(0) <= 0.01 * len(low)
        if mostly_latin and not _CONTROLS.search(sample.decode(encoding, "ignore").replace("\r", "")):
            return encoding
    return None


def _legacy_encoding(sample: bytes) -> str | None:
    as_utf8 = sample.decode(errors="replace")
    broken = as_utf8.count("\ufffd")
    if sum(not character.isascii() for character in as_utf8) > 3 * broken:
        return "utf-8"  # with a few stray bytes, as in a log that was cut
    # Western text has accents one or two at a time. Detectors guess badly from so little.
    if not re.search(rb"[\x80-\xff]{4}", sample) and not re.search(rb"[\x01-\x08\x0e-\x19]", sample):
        return "cp1252"
    import charset_normalizer  # slow to import, and seldom needed

    best = charset_normalizer.from_bytes(sample[: sample.rfind(b"\n") + 1] or sample).best()
    return best.encoding if best else None


def decode(data: bytes) -> str | None:
    """A file's text with plain newlines, however it was saved, or None if it is not text."""
    encoding = detect_encoding(data)
    if encoding is None:
        return None
    text = data.decode(encoding, "replace")
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
