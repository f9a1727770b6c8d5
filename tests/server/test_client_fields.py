"""Every field of the official clients is known, and is refused only if ignoring it would change the answer."""

import json

import openai
import pytest
from anthropic import types as anthropic_types
from anthropic.types.beta import message_create_params as beta_params
from openai import types as openai_types
from openai.types import chat, responses

from ortgen.server.completions import chat_body, plain
from ortgen.server.fields import StreamOptions
from ortgen.server.messages import body as messages_body
from ortgen.server.responses import body as responses_body
from ortgen.server.routes.embeddings import EmbeddingBody
from support.server import UNIT, USER, chat_reply

HEADERS = {"betas", "user_profile_id", "workspace_id"}  # Anthropic's client sends these as headers.


@pytest.mark.parametrize(
    "theirs, ours",
    [
        (chat.completion_create_params.CompletionCreateParamsStreaming, chat_body.ChatBody),
        (chat.ChatCompletionStreamOptionsParam, StreamOptions),
        (openai_types.shared_params.FunctionDefinition, chat_body.Function),
        (openai_types.completion_create_params.CompletionCreateParamsStreaming, plain.CompletionBody),
        (openai_types.EmbeddingCreateParams, EmbeddingBody),
        (responses.response_create_params.ResponseCreateParamsStreaming, responses_body.ResponseBody),
        (responses.InputTokenCountParams, responses_body.ResponseBody),
        (responses.FunctionToolParam, responses_body.Tool),
        (responses.ResponseTextConfigParam, responses_body.TextOptions),
        (responses.ResponseFormatTextJSONSchemaConfigParam, responses_body.TextFormat),
        (openai_types.shared_params.Reasoning, responses_body.ReasoningOptions),
        (anthropic_types.message_create_params.MessageCreateParamsStreaming, messages_body.MessageBody),
        (beta_params.MessageCreateParamsStreaming, messages_body.MessageBody),
        (anthropic_types.MessageCountTokensParams, messages_body.CountBody),
        (anthropic_types.ToolParam, messages_body.Tool),
        (anthropic_types.OutputConfigParam, messages_body.OutputConfig),
        (anthropic_types.ThinkingConfigEnabledParam, messages_body.Thinking),
    ],
)
def test_no_field_is_unknown(theirs, ours):
    known = {field.alias or name for name, field in ours.model_fields.items()}
    assert set(theirs.__annotations__) - known - HEADERS == set()


def test_fields_that_change_nothing_change_nothing(server):
    idle = {"store": True, "reasoning_effort": "low", "verbosity": "low", "modalities": ["text"], "user": "a"}
    idle |= {"prediction": {"type": "content", "content": "a"}, "service_tier": "flex", "metadata": {"a": "b"}}
    assert chat_reply(server, [USER], **idle).choices == chat_reply(server, [USER]).choices


@pytest.mark.filterwarnings("ignore:deprecated")  # the client, of plain completions
def test_minus_one_is_no_limit(server):
    options = {"max_tokens": -1, "extra_body": {"regex": "a{200}"}}
    assert chat_reply(server, [USER], **options).choices[0].message.content == "a" * 200
    assert server.client.completions.create(model="any", prompt="Hi", **options).choices[0].text == "a" * 200


def test_the_older_functions_and_arguments_as_an_object(server):
    options = {"functions": [{"name": "get", "parameters": UNIT}], "function_call": {"name": "get"}, "max_tokens": 100}
    [choice] = chat_reply(server, [USER], **options).choices
    call = choice.message.function_call
    assert (choice.finish_reason, call.name, choice.message.tool_calls) == ("function_call", "get", None)

    def follow(arguments):
        called = {"role": "assistant", "function_call": {"name": "get", "arguments": arguments}}
        return chat_reply(server, [USER, called, {"role": "function", "name": "get", "content": "3"}]).choices

    assert follow(call.arguments) == follow(json.loads(call.arguments))


@pytest.mark.parametrize(
    "field, value", [("audio", {"voice": "a"}), ("modalities", ["audio"]), ("web_search_options", {})]
)
def test_what_would_change_the_answer_is_refused(server, field, value):
    with pytest.raises(openai.BadRequestError, match=field):
        chat_reply(server, [USER], **{field: value})
