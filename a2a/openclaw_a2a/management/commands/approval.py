from argparse import ArgumentParser
from typing import Any

from django.core.management.base import CommandError
from django.utils.timezone import localtime

from ...models import Approval
from ...services.approvals import decide_approval, explain_refused_decision, load_inbox
from ...services.message_previews import build_excerpt
from ..base import GatewayCommand


class Command(GatewayCommand):
    help = "Lists the pending approvals, and approves or denies one."

    def add_arguments(self, parser: ArgumentParser) -> None:
        actions = parser.add_subparsers(dest="action", required=True)
        actions.add_parser("list", help="show the pending approvals, oldest first").add_argument(
            "--json", action="store_true", help="print JSON, with the whole text of each request and message"
        )
        decide = actions.add_parser("decide", help="approve or deny a pending approval")
        decide.add_argument("id", type=int)
        decide.add_argument("decision", choices=["approve", "deny"])

    def handle(self, *args: Any, action: str, **options: Any) -> None:
        if action == "list":
            self._list_approvals(as_json=options["json"])
        else:
            self._decide_approval(options["id"], approved=options["decision"] == "approve")

    def _list_approvals(self, *, as_json: bool) -> None:
        records: list[dict[str, Any]] = [
            {
                "id": item.approval.pk,
                "kind": item.approval.kind,
                "peer": item.approval.task.peer.name,
                "agent": item.approval.task.agent_id,
                "task": item.approval.task_id,
                "expires_at": localtime(item.approval.expires_at),
                "request": item.approval.description,
                "message": item.message_text,
            }
            for item in load_inbox(Approval.objects.filter_unexpired())
        ]
        if as_json:
            self.write_json(records)
        elif not records:
            self.write_stderr("No approval is pending.")
        else:
            rows = (
                [
                    *(each["id"], each["peer"], each["agent"], f"{each['expires_at']:%Y-%m-%d %H:%M}"),
                    *(build_excerpt(each["request"]), build_excerpt(each["message"])),
                ]
                for each in records
            )
            self.write_table(["ID", "PEER", "AGENT", "EXPIRES", "REQUEST", "MESSAGE"], rows)

    def _decide_approval(self, approval_id: int, *, approved: bool) -> None:
        if not (approval := Approval.objects.filter(pk=approval_id).first()):
            raise CommandError(f"There is no approval with the id {approval_id}.")
        if not decide_approval(approval_id, approved, actor=self.actor):
            raise CommandError(explain_refused_decision(approval))
        self.write_stderr(f"{approval} was {'approved' if approved else 'denied'}.")
