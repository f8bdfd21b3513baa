"""Fails unless each request in a file fits its SDK's type. Unlike pydantic, it allows no unknown field."""

import json
import sys
import types
import typing
from collections.abc import Iterable

import typing_extensions
from anthropic.types.message_create_params import MessageCreateParamsStreaming
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

TYPES = {
    "openai-chat": CompletionCreateParamsStreaming,
    "openai-responses": ResponseCreateParamsStreaming,
    "anthropic": MessageCreateParamsStreaming,
}


def faults(value, kind, path):
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Required, typing.NotRequired, typing.Annotated):
        return faults(value, arguments[0], path)
    if origin in (typing.Union, types.UnionType):
        # The deepest fault is most likely in the variant that was meant.
        found = [faults(value, variant, path) for variant in arguments]
        return min(found, key=lambda each: (bool(each), any(".type:" in fault for fault in each), len(each)))
    if origin is typing.Literal:
        return [] if value in arguments else [f"{path}: {value!r} is none of {arguments}"]
    if typing_extensions.is_typeddict(kind) and isinstance(value, dict):
        fields = typing.get_type_hints(kind, include_extras=True)
        required = {name for name, field in fields.items() if typing.get_origin(field) is typing.Required}
        found = [f"{path}.{name} is missing" for name in required - value.keys()]
        found += [f"{path}.{name} is unknown" for name in value.keys() - fields.keys()]
        known = value.keys() & fields.keys()
        return found + [
            fault for name in known for fault in faults(value[name], fields[name], f"{path}.{name}")
        ]
    if origin is not dict and origin and issubclass(origin, Iterable) and isinstance(value, list):
        return [fault for n, item in enumerate(value) for fault in faults(item, arguments[0], f"{path}[{n}]")]
    plain = dict if origin is dict else kind
    fits = plain in (object, dict, str, int, bool, type(None)) and isinstance(value, plain)
    return [] if fits else [f"{path}: {value!r:.60} is not {kind}"]


with open(sys.argv[1]) as file:
    requests = json.load(file)
assert {api for api, _ in requests} == TYPES.keys()
assert all(faults({**body, "stream": "yes"}, TYPES[api], api) for api, body in requests), "the check is blind"
sys.exit("\n".join(fault for api, body in requests for fault in faults(body, TYPES[api], api)) or None)
