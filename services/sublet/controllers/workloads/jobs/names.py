"""The names of the Jobs that Sublet makes. Each must fit in a label."""

import re
import zlib

from sublet.api.policy import Pool

_SEAT = re.compile(r"-[0-9a-f]{11}-\d+(-w\d+)?")
"""What a seat adds to the name: a time in milliseconds, a counter and, in a gang, an index."""


def job_name(pool: Pool, seat: str) -> str:
    """The name depends only on the seat, so a repeated creation cannot make a second Job."""
    return _stem(pool) + seat.removeprefix("seat")


def probe_name(pool: Pool, number: int) -> str:
    """The checksum tells apart pools whose names begin alike."""
    return f"{_stem(pool)}-probe-{zlib.crc32(pool.name.encode()):08x}-{number}"


def may_be_job_of(pool: Pool, name: str) -> bool:
    """Whether the name could be that of one of the pool's Jobs. A Job without a pod has no other sign."""
    if pool.target_kind != "PodTemplate" or not name.startswith(_stem(pool)):
        return False
    is_probe = name.startswith(probe_name(pool, 0).removesuffix("0"))
    return is_probe or _SEAT.fullmatch(name.removeprefix(_stem(pool))) is not None


def _stem(pool: Pool) -> str:
    return pool.name[:32].rstrip(".-")
