"""Finds every stored secret, to verify it or to move it to the current `SECRET_KEY`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from django.apps import apps
from django.db.models import QuerySet

from ..db.batches import BATCH_SIZE
from ..models import Agent, AuditEntry
from ..models.encryption import (
    DecryptionError,
    EncryptedTextField,
    decrypt_json_value,
    decrypt_secret,
    encrypt_json_value,
    encrypt_secret,
    is_encrypted_json_value,
)
from .transaction import begin_operator_transaction


@dataclass(frozen=True)
class SecretColumn:
    # The rows that may hold a secret in this column.
    rows: QuerySet[Any]
    name: str
    # Returns the column's value under the current key. Raises `DecryptionError`.
    reencrypt_value: Callable[[Any], Any]


@dataclass
class ReencryptionResult:
    reencrypted_count: int = 0
    # The rows that no key decrypts. They are left unchanged.
    undecryptable: list[str] = field(default_factory=list)


def reencrypt_secrets(*, actor: str) -> ReencryptionResult:
    """Safe beside serving processes, and safe to repeat."""
    result = ReencryptionResult()
    for column in get_secret_columns():
        rows = column.rows.order_by("pk").values_list("pk", column.name)
        batch = list(rows[:BATCH_SIZE])
        while batch:
            with begin_operator_transaction():
                for pk, stored in batch:
                    _reencrypt_row(column, pk, stored, result)
            batch = list(rows.filter(pk__gt=batch[-1][0])[:BATCH_SIZE])
    AuditEntry.create_entry(actor, "secrets re-encrypted", "", f"{result.reencrypted_count} secrets")
    return result


def get_secret_columns() -> Iterator[SecretColumn]:
    yield SecretColumn(Agent.objects.all(), "config", _reencrypt_config)
    for model in apps.get_models():
        for each in model._meta.fields:
            if isinstance(each, EncryptedTextField):
                yield SecretColumn(model._base_manager.exclude(**{each.name: ""}), each.name, _reencrypt_text)


def _reencrypt_row(column: SecretColumn, pk: Any, stored: Any, result: ReencryptionResult) -> None:
    try:
        reencrypted = column.reencrypt_value(stored)
    except DecryptionError:
        result.undecryptable.append(f"{column.rows.model._meta.verbose_name} {pk}")
        return
    # An operator may have entered a new secret since the row was read.
    row = column.rows.select_for_update().filter(pk=pk)
    if reencrypted != stored and row.values_list(column.name, flat=True).first() == stored:
        result.reencrypted_count += row.update(**{column.name: reencrypted})


def _reencrypt_text(ciphertext: str) -> str:
    return encrypt_secret(decrypt_secret(ciphertext))


def _reencrypt_config(config: dict[str, Any]) -> dict[str, Any]:
    return {
        name: encrypt_json_value(decrypt_json_value(value)) if is_encrypted_json_value(value) else value
        for name, value in config.items()
    }
