"""A scripted reply of one delta, as the Anthropic and Responses APIs would stream it."""

import json
import uuid
from typing import Any


def _stream(*events: dict[str, Any]) -> bytes:
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events).encode()


def _anthropic(delta: dict[str, Any], tokens: int) -> bytes:
    if "content" in delta:
        block, reason = {"type": "text", "text": ""}, "end_turn"
        piece = {"type": "text_delta", "text": delta["content"]}
    else:
        function = delta["tool_calls"][0]["function"]
        block = {"type": "tool_use", "id": f"toolu_{uuid.uuid4().hex}", "name": function["name"]}
        piece, reason = {"type": "input_json_delta", "partial_json": function["arguments"]}, "tool_use"
    return _stream(
        {"type": "message_start", "message": {"usage": {"input_tokens": tokens}}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": piece},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": 30}},
        {"type": "message_stop"},
    )


def _responses(delta: dict[str, Any], tokens: int) -> bytes:
    key = uuid.uuid4().hex
    if "content" in delta:
        text = {"type": "output_text", "text": delta["content"]}
        item = {"type": "message", "id": f"msg_{key}", "role": "assistant", "content": [text]}
    else:
        function = delta["tool_calls"][0]["function"]
        item = {"type": "function_call", "id": f"fc_{key}", "call_id": f"call_{key}", **function}
    usage = {"input_tokens": tokens, "output_tokens": 30, "total_tokens": tokens + 30}
    return _stream(
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": {"id": key, "status": "completed", "usage": usage}},
    )


REPLIES = {b"/v1/messages": _anthropic, b"/v1/responses": _responses}
