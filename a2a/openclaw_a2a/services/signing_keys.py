"""Generates and rotates the key that signs the Agent Cards."""

import hashlib
from datetime import timedelta

from django.db.models import Q
from django.utils.timezone import now
lazy import rfc8785
lazy from cryptography.hazmat.primitives import serialization
lazy from cryptography.hazmat.primitives.asymmetric import ec
lazy from jwt.algorithms import ECAlgorithm
lazy from jwt.utils import base64url_encode

from ..db.executor import run_query
from ..models import AuditEntry, SigningKey
from ..models.encryption import encrypt_secret
from ..protocol.types import JsonObject
from ..storage.transaction import begin_operator_transaction
lazy from ..protocol.card_signatures import SIGNING_ALGORITHM


async def list_signing_keys() -> list[SigningKey]:
    return await run_query(load_signing_keys)


def load_signing_keys() -> list[SigningKey]:
    """Return the unexpired keys, the current one first. The first call generates a key."""
    unexpired_keys = SigningKey.objects.filter(Q(expires_at=None) | Q(expires_at__gt=now()))
    if keys := list(unexpired_keys.all()):
        return keys
    # The unique constraint discards the key of every process but the first.
    SigningKey.objects.bulk_create([_generate_key()], ignore_conflicts=True)
    return list(unexpired_keys.all())


def rotate_signing_key(overlap: timedelta, *, actor: str) -> SigningKey:
    """Generate a new key. No earlier key signs or is published for longer than `overlap`."""
    key = _generate_key()
    with begin_operator_transaction():
        expires_at = now() + overlap
        SigningKey.objects.filter(Q(expires_at=None) | Q(expires_at__gt=expires_at)).update(
            expires_at=expires_at
        )
        SigningKey.objects.filter(expires_at__lte=now()).delete()
        key.save(force_insert=True)
        AuditEntry.create_entry(actor, "signing key rotated", key.pk, f"overlap {overlap}")
    return key


def build_key_set(keys: list[SigningKey]) -> JsonObject:
    return {"keys": [key.public_jwk | {"kid": key.pk, "alg": key.algorithm, "use": "sig"} for key in keys]}


def _generate_key() -> SigningKey:
    private_key = ec.generate_private_key(ec.SECP256R1())
    public_jwk = ECAlgorithm.to_jwk(private_key.public_key(), as_dict=True)
    pem = private_key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return SigningKey(
        id=base64url_encode(hashlib.sha256(rfc8785.dumps(public_jwk)).digest()).decode(),
        algorithm=SIGNING_ALGORITHM,
        public_jwk=public_jwk,
        private_key=encrypt_secret(pem.decode()),
    )
