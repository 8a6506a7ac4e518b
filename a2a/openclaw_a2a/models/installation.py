import hashlib
import uuid

from django.db import models

from .encryption import EncryptedTextField


class Installation(models.Model):
    """A singleton. `key` is part of every session key, so two gateways can share a backend."""

    key = models.UUIDField(default=uuid.uuid4)
    # The Ed25519 private key, in hex, with which all processes authenticate to OpenClaw as one device.
    encrypted_device_key = EncryptedTextField(blank=True, editable=False)

    @classmethod
    def get_key(cls) -> str:
        return cls.objects.get_or_create(pk=1)[0].key.hex


class Reservation(models.Model):
    """Assigns a resource of a remote system to its first user. It outlives a removed peer."""

    # A digest, because a resource's name can hold a peer name and a context id, which must be erasable.
    resource = models.CharField(primary_key=True, max_length=400)
    owner = models.CharField(max_length=64)

    @classmethod
    def acquire_resource(cls, resource: str, owner: str) -> bool:
        """Return False if `resource` has another owner."""
        digest = cls.compute_digest(resource)
        return cls.objects.get_or_create(resource=digest, defaults={"owner": owner})[0].owner == owner

    @classmethod
    def transfer_resource(cls, resource: str, owner: str) -> None:
        cls.objects.update_or_create(resource=cls.compute_digest(resource), defaults={"owner": owner})

    @classmethod
    def is_reserved(cls, resource: str) -> bool:
        return cls.objects.filter(resource=cls.compute_digest(resource)).exists()

    @staticmethod
    def compute_digest(resource: str) -> str:
        return hashlib.sha256(resource.encode()).hexdigest()


class Worker(models.Model):
    """A serving process. It owns its runs until `lease_expires_at`."""

    id = models.CharField(primary_key=True, max_length=36)
    name = models.CharField(max_length=300, help_text="Host and process id.")
    lease_expires_at = models.DateTimeField()
    # Written in every transaction, so that after a lost connection the worker can tell if one committed.
    last_commit = models.BigIntegerField(default=0)
