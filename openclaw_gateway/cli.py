import os
import sys

from django.core.exceptions import ImproperlyConfigured
from django.core.management import execute_from_command_line


def main() -> None:
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "openclaw_gateway.settings")
    # An installed script does not look in the working directory, where operators keep their Python agents.
    sys.path.append(os.getcwd())  # noqa: PTH109
    try:
        execute_from_command_line()
    except ImproperlyConfigured as error:
        sys.exit(str(error))
