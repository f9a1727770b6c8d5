"""OpenAI's Agents SDK against a real server. The model is random, so its first call is required of it."""

import asyncio
from typing import Literal

import agents
import openai
import pydantic
import pytest

from support.server import TOOL_CALL_ID, make_served_model, serve

agents.set_tracing_disabled(True)  # or each run is sent to OpenAI


class Report(pydantic.BaseModel):
    sky: Literal["clear", "cloudy"]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serve(make_served_model(tmp_path_factory.mktemp("agents")), key="secret") as endpoint:
        yield endpoint


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(
    "route, options",
    [
        (agents.OpenAIResponsesModel, {}),
        (agents.OpenAIResponsesModel, {"auto_previous_response_id": True}),
        (agents.OpenAIChatCompletionsModel, {}),
    ],
)
def test_a_run_calls_its_tool_and_finishes(server, route, options, streamed):
    units = []

    @agents.function_tool
    def temperature(unit: Literal["C", "F"]) -> str:
        """Reads the thermometer."""
        units.append(unit)
        return "3 degrees"

    extras = {"include_usage": True, "extra_body": {"logit_bias": {str(TOOL_CALL_ID): -100}}}
    settings = agents.ModelSettings(temperature=0, tool_choice="required", parallel_tool_calls=False, **extras)

    async def run():
        async with openai.AsyncOpenAI(base_url=f"{server.url}/v1", api_key="secret", max_retries=0) as client:
            agent = agents.Agent(
                "Forecaster",
                tools=[temperature],
                model=route("any", client),
                model_settings=settings,
                output_type=Report,
            )
            if not streamed:
                return await agents.Runner.run(agent, "How is the weather?", **options)
            result = agents.Runner.run_streamed(agent, "How is the weather?", **options)
            assert [event async for event in result.stream_events()]
            return result

    result = asyncio.run(run())
    first, second = (response.usage.input_tokens for response in result.raw_responses)
    assert (len(units), type(result.final_output), second > first) == (1, Report, True)
