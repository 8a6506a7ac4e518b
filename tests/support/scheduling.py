"""Groups and orders the tests for `pytest -n N --dist loadgroup --no-loadscope-reorder`.

A group runs on one worker, so the servers that its tests share start once.
"""

from pathlib import Path

import pytest

_TESTS_DIRECTORY = Path(__file__).resolve().parents[1]
# One worker creates Django's test database, and runs its tests in the order that pytest-django chose.
_IN_PROCESS_GROUP = "in-process"
# These start first, so that no worker has a long group left at the end.
_SLOWEST_GROUPS = {"faults", "e2e/outbound", _IN_PROCESS_GROUP}
# Their files share no server. Each file is a short group, and these run last.
_DIRECTORIES_GROUPED_BY_FILE = {"e2e/cluster", "e2e/project"}


def group_tests(items):
    def get_sort_key(item):
        group = _get_group(item)
        return group not in _SLOWEST_GROUPS, group.endswith(".py"), group

    items.sort(key=get_sort_key)
    for item in items:
        item.add_marker(pytest.mark.xdist_group(_get_group(item)))


def _get_group(item):
    path = item.path.relative_to(_TESTS_DIRECTORY)
    if path.parts[0] in ("unit", "integration") or item.get_closest_marker("django_db"):
        return _IN_PROCESS_GROUP
    directory = path.parent.as_posix()
    return path.as_posix() if directory in _DIRECTORIES_GROUPED_BY_FILE else directory
