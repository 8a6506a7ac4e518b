"""Reads the `A2A-Version` of a call."""

from functools import lru_cache

from ..conf import get_settings
from ..protocol.errors import A2AError, ErrorCode
from ..protocol.types import ProtocolVersion

_ALL_VERSIONS = tuple(ProtocolVersion)


def select_version(requested: str, *, allows_legacy: bool) -> ProtocolVersion | None:
    """Return None if `requested` is empty. Raises if the endpoint does not serve it."""
    if not requested:
        return None
    served = _ALL_VERSIONS if allows_legacy and get_settings().legacy_clients else (ProtocolVersion.V1,)
    if (version := _parse_version(requested[:20])) not in served:
        raise A2AError(
            ErrorCode.VERSION_NOT_SUPPORTED, f"This endpoint serves A2A-Version {' and '.join(served)}"
        )
    return version


@lru_cache(maxsize=16)
def _parse_version(text: str) -> ProtocolVersion | None:
    """A patch number is ignored."""
    major_minor = ".".join([*text.split("."), "0"][:2])
    return next((version for version in ProtocolVersion if version == major_minor), None)
