"""A2A 0.3 JSON-RPC as a translation to and from 1.0. Nothing behind the edge knows of it."""

from typing import Any

from .states import TERMINAL_OR_INTERRUPTED, State
from .types import (
    Artifact,
    Empty,
    JsonObject,
    Message,
    Part,
    PushConfig,
    PushConfigPage,
    Role,
    StreamResponse,
    Task,
    TaskStatus,
)

METHODS = {
    "message/send": "SendMessage",
    "message/stream": "SendStreamingMessage",
    "tasks/get": "GetTask",
    "tasks/cancel": "CancelTask",
    "tasks/resubscribe": "SubscribeToTask",
    "tasks/pushNotificationConfig/set": "CreateTaskPushNotificationConfig",
    "tasks/pushNotificationConfig/get": "GetTaskPushNotificationConfig",
    "tasks/pushNotificationConfig/list": "ListTaskPushNotificationConfigs",
    "tasks/pushNotificationConfig/delete": "DeleteTaskPushNotificationConfig",
    "agent/getAuthenticatedExtendedCard": "GetExtendedAgentCard",
}
# OpenClaw falls back to these names with 1.0 bodies, so they are served even when 0.3 is not.
ALIASES = frozenset({"message/send", "tasks/get"})

STATE_NAMES = {state: state.label.replace(" ", "-") for state in State} | {State.UNSPECIFIED: "unknown"}
ROLE_NAMES = {Role.USER: "user", Role.AGENT: "agent"}


def is_legacy_message(message: Any) -> bool:
    """The role decides, because some 1.0 senders still tag their parts with `kind`."""
    if not isinstance(message, dict):
        return False
    role = message.get("role")
    if role is not None:
        return role in ROLE_NAMES.values()
    parts = message.get("parts")
    tagged = [message, *parts] if isinstance(parts, list) else [message]
    return any(isinstance(item, dict) and "kind" in item for item in tagged)


def upgrade_params(operation: str, params: JsonObject) -> JsonObject:
    """0.3 parameters as 1.0 ones. What is malformed passes through, for the 1.0 parser to refuse."""
    if "message" in params:
        configuration = _upgrade_configuration(params.get("configuration"))
        return {**params, "message": upgrade_message(params["message"]), "configuration": configuration}
    if operation == "CreateTaskPushNotificationConfig":
        config = _upgrade_push_config(params.get("pushNotificationConfig"))
        return {**config, "taskId": params.get("taskId")} if isinstance(config, dict) else params
    if "PushNotificationConfig" in operation:
        return {"taskId": params.get("id"), "id": params.get("pushNotificationConfigId")}
    return params


def upgrade_message(message: Any) -> Any:
    if not isinstance(message, dict):
        return message
    role = next((role.value for role, name in ROLE_NAMES.items() if name == message.get("role")), None)
    return {**message, "role": role or message.get("role"), "parts": upgrade_parts(message.get("parts"))}


def upgrade_parts(parts: Any) -> Any:
    return [_upgrade_part(part) for part in parts] if isinstance(parts, list) else parts


def _upgrade_part(part: Any) -> Any:
    if not isinstance(part, dict) or not isinstance(file := part.get("file"), dict):
        return part
    return {
        "raw": file.get("bytes"),
        "url": file.get("uri"),
        "filename": file.get("name"),
        "mediaType": file.get("mimeType"),
        "metadata": part.get("metadata"),
    }


def _upgrade_configuration(configuration: Any) -> Any:
    if not isinstance(configuration, dict):
        return configuration
    return {
        "returnImmediately": configuration.get("blocking") is False,
        "taskPushNotificationConfig": _upgrade_push_config(configuration.get("pushNotificationConfig")),
        **configuration,
    }


def _upgrade_push_config(config: Any) -> Any:
    match config:
        case {"authentication": {"schemes": [scheme, *_]} as authentication}:
            return {**config, "authentication": {**authentication, "scheme": scheme}}
    return config


def downgrade_value(value: Any) -> Any:
    """A 1.0 result in its 0.3 shape."""
    match value:
        case StreamResponse(artifact_update=update) if update:
            return {
                "kind": "artifact-update",
                "taskId": update.task_id,
                "contextId": update.context_id,
                "artifact": _downgrade_artifact(update.artifact),
                "append": update.append,
                "lastChunk": update.last_chunk,
            }
        case StreamResponse(status_update=change) if change:
            return {
                "kind": "status-update",
                "taskId": change.task_id,
                "contextId": change.context_id,
                "status": _downgrade_status(change.status),
                "final": change.status.state in TERMINAL_OR_INTERRUPTED,
            }
        case StreamResponse():
            return downgrade_value(value.task or value.message)
        case Task():
            return _omit_none(
                kind="task",
                id=value.id,
                contextId=value.context_id,
                status=_downgrade_status(value.status),
                artifacts=[_downgrade_artifact(artifact) for artifact in value.artifacts or ()] or None,
                history=[_downgrade_message(message) for message in value.history] or None,
                metadata=value.metadata,
            )
        case Message():
            return _downgrade_message(value)
        case PushConfig():
            return _downgrade_push_config(value)
        case PushConfigPage():
            return [_downgrade_push_config(config) for config in value.configs]
        case Empty():
            return None
    return value


def _omit_none(**fields: Any) -> JsonObject:
    return {name: value for name, value in fields.items() if value is not None}


def _downgrade_status(status: TaskStatus) -> JsonObject:
    message = _downgrade_message(status.message) if status.message else None
    return _omit_none(state=STATE_NAMES[status.state], message=message, timestamp=status.timestamp)


def _downgrade_message(message: Message) -> JsonObject:
    return _omit_none(
        kind="message",
        messageId=message.message_id,
        contextId=message.context_id or None,
        taskId=message.task_id or None,
        role=ROLE_NAMES.get(message.role, "user"),
        parts=[_downgrade_part(part) for part in message.parts],
        metadata=message.metadata,
        extensions=message.extensions or None,
        referenceTaskIds=message.reference_task_ids or None,
    )


def _downgrade_artifact(artifact: Artifact) -> JsonObject:
    return _omit_none(
        artifactId=artifact.artifact_id,
        name=artifact.name,
        description=artifact.description,
        parts=[_downgrade_part(part) for part in artifact.parts],
        metadata=artifact.metadata,
    )


def _downgrade_part(part: Part) -> JsonObject:
    if part.text is not None:
        return _omit_none(kind="text", text=part.text, metadata=part.metadata)
    if part.is_file:
        file = _omit_none(bytes=part.raw, uri=part.url, name=part.filename, mimeType=part.media_type)
        return _omit_none(kind="file", file=file, metadata=part.metadata)
    # 0.3 data is always an object.
    data = part.data if isinstance(part.data, dict) else {"value": part.data}
    return _omit_none(kind="data", data=data, metadata=part.metadata)


def _downgrade_push_config(config: PushConfig) -> JsonObject:
    auth = config.authentication
    authentication = _omit_none(schemes=[auth.scheme], credentials=auth.credentials or None) if auth else None
    fields = _omit_none(
        id=config.id, url=config.url, token=config.token or None, authentication=authentication
    )
    return {"taskId": config.task_id, "pushNotificationConfig": fields}
