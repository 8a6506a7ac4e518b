from argparse import ArgumentParser
from typing import Any

from django.core.management.base import CommandError
from django.utils import timezone

from ...domain.text import escape_control_characters, to_single_line
from ...models import Delivery
from ...outbound import SendError, send
from ...outbound.messages import wait_for_delivery
from ...protocol.states import INTERRUPTED, TERMINAL_OR_INTERRUPTED, State
from ..base import GatewayCommand

_UNKNOWN_OUTCOME = (
    "The outcome is unknown: the peer may have acted on the message, so it is not sent again. "
    "Retry or withdraw it in the admin."
)


class Command(GatewayCommand):
    help = "Sends a message to a peer and prints the reply. It needs no running server."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("peer", help="NAME or a2a:NAME")
        parser.add_argument("text")
        parser.add_argument(
            "--context", default="", metavar="ID", help="The peer's contextId. Default: one conversation."
        )
        parser.add_argument("--task", default="", metavar="ID", help="The task whose question this answers.")
        parser.add_argument("--no-wait", action="store_true", help="Try once, and do not wait for the reply.")
        parser.add_argument("--timeout", type=float, metavar="SECONDS", help="Default: REPLY_TIMEOUT_MS.")

    def handle(self, *, peer: str, text: str, no_wait: bool, timeout: float | None, **options: Any) -> None:
        if timeout is not None and not timeout > 0:
            raise CommandError("--timeout must be more than 0 seconds.")
        try:
            delivery = send(peer, text, context_id=options["context"], task_id=options["task"], wait=False)
        except SendError as error:
            raise CommandError(str(error)) from None
        self._reported_error = ""
        try:
            wait_for_delivery(delivery, self._was_attempted if no_wait else self._is_finished, timeout)
        except KeyboardInterrupt:
            raise CommandError(_describe_unfinished(delivery), returncode=130) from None
        if delivery.finished_at:
            self._print_result(delivery)
        elif no_wait:
            self.write_stderr(_describe_unfinished(delivery))
        else:
            raise CommandError(f"No reply in time. {_describe_unfinished(delivery)}")

    def _was_attempted(self, delivery: Delivery) -> bool:
        return self._is_finished(delivery) or bool(delivery.delivered_at or self._reported_error)

    def _is_finished(self, delivery: Delivery) -> bool:
        head = (
            Delivery.objects.filter_pending()
            .filter(ordering_key=delivery.ordering_key, pk__lte=delivery.pk)
            .order_by("pk")
        )
        error, due_at = head.values_list("error", "due_at").first() or ("", None)
        # An earlier error is not reported if the next attempt is already due.
        if error not in ("", self._reported_error) and due_at and due_at > timezone.now():
            self._reported_error = error
            self.write_stderr(f"Not delivered yet: {error}")
        return delivery.finished_at is not None

    def _print_result(self, delivery: Delivery) -> None:
        if delivery.status == Delivery.Status.FAILED:
            raise CommandError(f"The message was not accepted: {delivery.error}")
        if delivery.status == Delivery.Status.UNKNOWN:
            raise CommandError(f"{_UNKNOWN_OUTCOME} {delivery.error}")
        if delivery.status == Delivery.Status.WITHDRAWN:
            raise CommandError("An operator withdrew the message.")
        if answer := delivery.answer:
            self.stdout.write(escape_control_characters(answer))
        state = delivery.remote_state
        if state is None or state not in TERMINAL_OR_INTERRUPTED:
            raise CommandError(f"The message was delivered, but its reply is lost: {delivery.error}")
        if state in INTERRUPTED:
            task_id = to_single_line(delivery.remote_task_id)
            requirement = "more input" if state is State.INPUT_REQUIRED else "authentication"
            raise CommandError(f"The peer needs {requirement}. Answer it with --task {task_id}")
        if state is not State.COMPLETED:
            raise CommandError(f"The peer's task did not complete: {state.label}.")


def _describe_unfinished(delivery: Delivery) -> str:
    if delivery.delivered_at:
        return f"{delivery} was acknowledged. A running server will fetch and store the reply."
    if delivery.is_claimed:
        return f"{delivery} has been sent, but not acknowledged. The admin will show its outcome."
    return f"{delivery} stays in the outbox. A running server will send it."
