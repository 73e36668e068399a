"""How much input is taken at once, well above real data. A small compressed file can hold any amount."""

from typing import Any

MAX_RECORD_BYTES = 2**24
# Parsing one takes some hundreds of times its size.
MAX_LITERAL_BYTES = 2**21
MAX_XML_RECORD_BYTES = 2**26
_MAX_WHOLE_BYTES = 2**30


def check_size(size: int, limit: int, what: str = "it") -> None:
    if size > limit:
        raise TooLongError(f"{what} is longer than {limit // 2**20:,} MiB")


def read_whole(stream: Any) -> bytes:
    data = stream.read(_MAX_WHOLE_BYTES + 1)
    check_size(len(data), _MAX_WHOLE_BYTES)
    return data


class TooLongError(ValueError):
    """Input is past a limit."""
