"""What the parts of a message mean to an agent."""

import re
from collections.abc import Iterable

import msgspec

from . import limits
from .types import Part

# JavaScript counts a byte-order mark as blank, so a backend written in it would see the command.
_COMMAND = re.compile(r"[\s\ufeff]*+/")
_TRUNCATED = f"\n[message truncated at {limits.AGENT_TEXT_BYTES} bytes]"


def extract_text(parts: Iterable[Part]) -> str:
    """The text parts and the data parts, as compact JSON, joined by newlines."""
    return "\n".join(
        [
            part.text if part.text is not None else msgspec.json.encode(part.data).decode()
            for part in parts
            if part.text is not None or not part.is_file
        ]
    )


def build_agent_text(parts: Iterable[Part]) -> str:
    text = extract_text(parts)
    encoded = text.encode()
    if len(encoded) <= limits.AGENT_TEXT_BYTES:
        return text
    return encoded[: limits.AGENT_TEXT_BYTES - len(_TRUNCATED)].decode(errors="ignore") + _TRUNCATED


def is_text_truncated(parts: Iterable[Part]) -> bool:
    return len(extract_text(parts).encode()) > limits.AGENT_TEXT_BYTES


def is_command(parts: Iterable[Part]) -> bool:
    return bool(_COMMAND.match(extract_text(parts)))


def get_media_type(part: Part) -> str:
    return (part.media_type or "application/octet-stream").partition(";")[0].strip().lower()


def is_usable(part: Part, file_types: list[str]) -> bool:
    """Whether an agent that takes files of these types (`image/png`, `image/*`, `*/*`) gets the part."""
    if not part.is_file:
        return True
    media_type = get_media_type(part)
    return any(name in file_types for name in (media_type, f"{media_type.partition('/')[0]}/*", "*/*"))
