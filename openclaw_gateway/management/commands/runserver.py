"""Daphne's ASGI `runserver`. Installing its app instead would load Twisted into every command."""

from daphne.management.commands.runserver import Command

__all__ = ["Command"]
