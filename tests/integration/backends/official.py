"""Streams through the official client."""

import uuid
from contextlib import asynccontextmanager

import httpx
from a2a.client import ClientConfig, create_client
from a2a.types import Message, Part, Role, SendMessageRequest


@asynccontextmanager
async def connect_official_client(gateway, token):
    async with httpx.AsyncClient(headers={"Authorization": f"Bearer {token}"}, timeout=120) as http:
        yield await create_client(gateway.url, client_config=ClientConfig(httpx_client=http, streaming=True))


def build_send_request(text):
    message = Message(message_id=str(uuid.uuid4()), role=Role.ROLE_USER, parts=[Part(text=text)])
    return SendMessageRequest(message=message)
