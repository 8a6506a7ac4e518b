import hashlib
import secrets

from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django.db.models import Q
from django.utils import timezone

from ..domain.budgets import Budget, BudgetKind
from ..protocol.types import StreamMode
from .encryption import EncryptedTextField, decrypt_secret, encrypt_secret
from .validators import (
    validate_bearer_token,
    validate_budget,
    validate_finite,
    validate_http_token,
    validate_http_url,
    validate_http_urls,
    validate_name,
    validate_public_keys,
)


def generate_session_identity() -> str:
    return secrets.token_hex(16)


class Peer(models.Model):
    """Someone else's agent: it may call the gateway and, given a URL, be called."""

    name = models.CharField(max_length=64, unique=True, validators=[validate_name])
    # Part of every session key. Random, because a row id is reused after a backup is restored.
    session_identity = models.CharField(max_length=32, default=generate_session_identity, editable=False)
    enabled = models.BooleanField(default=True)
    rate_limit_per_minute = models.PositiveIntegerField(
        null=True, blank=True, help_text="Empty for the gateway's default, 0 for no limit."
    )
    require_approval = models.BooleanField(
        default=False, help_text="Hold each of this peer's tasks until an operator approves it."
    )
    token_budget = models.CharField(
        max_length=40,
        blank=True,
        validators=[validate_budget],
        help_text="Model tokens per day or month, such as 5M/month. Empty for no limit.",
    )
    cost_budget = models.CharField(
        max_length=40,
        blank=True,
        validators=[validate_budget],
        help_text="Cost at the agents' prices per day or month, such as 20/day. Empty for no limit.",
    )
    retention_hours = models.FloatField(
        null=True,
        blank=True,
        validators=[validate_finite, MinValueValidator(0.001), MaxValueValidator(876_000)],
        help_text="How long its finished tasks are kept. Empty for RETENTION_HOURS.",
    )
    oidc_subject = models.CharField(
        "OIDC subject",
        max_length=255,
        blank=True,
        help_text="An access token with this subject authenticates as the peer.",
    )
    stream_mode = models.CharField(
        max_length=8,
        choices=[(mode.value, mode.capitalize()) for mode in StreamMode],
        default=StreamMode.AUTO.value,
        help_text="How streams present the reply: as deltas, whole, or in the form that suits each client.",
    )
    url = models.CharField(
        "URL",
        max_length=2000,
        blank=True,
        validators=[validate_http_url],
        help_text="The peer's JSON-RPC endpoint, for messages that the gateway sends.",
    )
    encrypted_outbound_token = EncryptedTextField(blank=True, editable=False)
    outbound_header = models.CharField(
        max_length=100,
        blank=True,
        validators=[validate_http_token],
        help_text="The header that carries the outbound token. Empty for Authorization.",
    )
    outbound_scheme = models.CharField(
        max_length=64,
        blank=True,
        validators=[validate_http_token],
        help_text="The word before the token. Empty for Bearer in Authorization, "
        "and for none in another header.",
    )
    outbound_token_url = models.CharField(
        "outbound token URL",
        max_length=2000,
        blank=True,
        validators=[validate_http_url],
        help_text="An OAuth token endpoint. If set, the outbound token is the client secret for it.",
    )
    outbound_client_id = models.CharField("outbound client ID", max_length=255, blank=True)
    outbound_scope = models.CharField(
        max_length=1000, blank=True, help_text="OAuth scopes, separated by spaces."
    )
    outbound_tenant = models.CharField(
        max_length=255, blank=True, help_text="Sent as the tenant of each request to the peer."
    )
    pinned_card_key = models.TextField(
        blank=True,
        validators=[validate_public_keys],
        help_text="The public key that must have signed the peer's Agent Card, as a JWK, a JWK Set or PEM.",
    )
    pinned_card_url = models.CharField(
        "pinned card URL",
        max_length=2000,
        blank=True,
        validators=[validate_http_url],
        help_text="Where a check reads the card to verify. Empty to use the URL as its base.",
    )
    deduplicates = models.BooleanField(
        default=False,
        help_text="The peer ignores a repeated messageId, "
        "so a message whose outcome is unknown is sent again.",
    )
    webhook_prefixes = models.TextField(
        blank=True,
        validators=[validate_http_urls],
        help_text="One URL per line. The peer's push notifications may go only to URLs under these.",
    )
    created_at = models.DateTimeField("created", default=timezone.now, editable=False)

    class Meta:
        ordering = ["name"]
        constraints = [
            models.UniqueConstraint(
                fields=["oidc_subject"],
                condition=~Q(oidc_subject=""),
                name="a2a_one_peer_per_subject",
                violation_error_message="Another peer has this OIDC subject.",
            )
        ]

    def __str__(self) -> str:
        return self.name

    @property
    def budgets(self) -> tuple[Budget, ...]:
        texts: dict[BudgetKind, str] = {"token": self.token_budget, "cost": self.cost_budget}
        return tuple(Budget.parse_text(kind, text) for kind, text in texts.items() if text)

    @property
    def outbound_token(self) -> str:
        return decrypt_secret(self.encrypted_outbound_token)

    @outbound_token.setter
    def outbound_token(self, token: str) -> None:
        validate_bearer_token(token)
        self.encrypted_outbound_token = encrypt_secret(token)


class TokenQuerySet(models.QuerySet["Token"]):
    def filter_valid(self) -> TokenQuerySet:
        return self.filter(Q(expires_at=None) | Q(expires_at__gt=timezone.now()), revoked_at=None)


class Token(models.Model):
    peer = models.ForeignKey(Peer, models.CASCADE, related_name="tokens")
    digest = models.CharField(max_length=64, unique=True, editable=False)
    created_at = models.DateTimeField("created", default=timezone.now)
    expires_at = models.DateTimeField("expires", null=True, blank=True)
    revoked_at = models.DateTimeField("revoked", null=True, blank=True)
    last_used_at = models.DateTimeField("last used", null=True, blank=True)

    objects = TokenQuerySet.as_manager()

    class Meta:
        ordering = ["-id"]

    def __str__(self) -> str:
        return f"Token {self.pk}"

    @staticmethod
    def compute_digest(token: str) -> str:
        """Independent of SECRET_KEY, so that changing the key locks no peer out."""
        return hashlib.sha256(token.encode()).hexdigest()
