"""Count the tool loops that a real `ortgen serve` process finishes, through the `openai` client and the Agents SDK.

    python benchmarks/tool_loops.py MODEL [--threads N] [--tasks main|extra] [--show]

Each task offers the tool that it needs and one that it does not, and leaves the choice to the model, at temperature 0.
It passes if the model calls the right tool with the right argument, and then answers with a fact that only the result
holds. The exit status is 1 if fewer than nine in ten pass, or if the agent does not finish.
"""

import argparse
import json
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import agents
import openai

from serving import serving

MOST_TURNS = 4
REPLY_TOKENS = 96


class Task(NamedTuple):
    """`argument` must be in the call, and `fact` in the answer."""

    question: str
    tool: str
    description: str
    parameters: dict[str, str]
    argument: str
    result: str
    fact: str


S, N = "string", "number"
# fmt: off
MAIN = [
    Task("What is the weather in Lisbon right now?", "get_weather", "Get a city's current weather.",
         {"city": S}, "lisbon", '{"temperature_c": 23, "sky": "clear"}', "23"),
    Task("How much is one share of ACME?", "get_stock_price", "Get a stock's latest price.",
         {"symbol": S}, "acme", "187.42", "187.42"),
    Task("What is 1234 times 5678?", "multiply", "Multiply two numbers.",
         {"a": N, "b": N}, "5678", "7006652", "7006652"),
    Task("Where is my order A-7731?", "track_order", "Find where an order is.",
         {"order_id": S}, "7731", '{"status": "in transit", "location": "Leipzig"}', "leipzig"),
    Task("Convert 250 US dollars to euros.", "convert_currency", "Convert money between currencies.",
         {"amount": N, "source": S, "target": S}, "250", '{"converted": 231.75}', "231.75"),
    Task("What time is it in Tokyo?", "get_time", "Get the local time in a city.",
         {"city": S}, "tokyo", "04:37", "4:37"),
    Task("Which gate does flight LH441 leave from?", "get_flight", "Look up a flight's gate and status.",
         {"flight_number": S}, "lh441", '{"gate": "B52", "status": "boarding"}', "b52"),
    Task("Book a table for 4 at Trattoria Verde and tell me the booking code.", "book_table",
         "Reserve a restaurant table.", {"restaurant": S, "people": N}, "verde", "Booked. Code: QX93", "qx93"),
    Task("How many blue kettles do we have in stock?", "check_stock", "Count a product in the warehouse.",
         {"product": S}, "kettle", '{"in_stock": 68}', "68"),
    Task("What does the file notes.txt say?", "read_file", "Read a text file.",
         {"path": S}, "notes.txt", "The spare key is under the third flowerpot.", "flowerpot"),
]
# Held out: do not tune the words that show a model its tools on these.
EXTRA = [
    Task("Is the library in Ghent open today?", "opening_hours", "Get today's opening hours of a place.",
         {"place": S}, "library", '{"open": true, "closes_at": "17:45"}', "45"),
    Task("What's the balance of account 5520?", "get_balance", "Get a bank account's balance.",
         {"account": S}, "5520", '{"balance": 913.08, "currency": "GBP"}', "913.08"),
    Task("Open a ticket about the broken printer and give me its number.", "create_ticket", "Open a support ticket.",
         {"title": S}, "printer", '{"ticket": 40417}', "40417"),
    Task("How far is it by road from Porto to Braga?", "road_distance", "Get the driving distance between two towns.",
         {"origin": S, "destination": S}, "braga", "56.3 km", "56.3"),
    Task("Which version of the package leftpad is installed?", "package_version", "Get an installed package's version.",
         {"package": S}, "leftpad", "3.11.9", "3.11.9"),
]
# fmt: on


def tool_of(task: Task) -> dict[str, Any]:
    properties = {name: {"type": kind} for name, kind in task.parameters.items()}
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    return {"type": "function", "function": {"name": task.tool, "description": task.description, "parameters": schema}}


def run_task(client: openai.OpenAI, task: Task, other: Task) -> tuple[bool, list[str]]:
    """Whether it passed, and what the model said."""
    tools: list[Any] = sorted(map(tool_of, (task, other)), key=json.dumps)
    messages: list[Any] = [{"role": "user", "content": task.question}]
    said, has_result = [], False
    for _ in range(MOST_TURNS):
        options: dict[str, Any] = {"temperature": 0, "max_completion_tokens": REPLY_TOKENS}
        choice = client.chat.completions.create(model="any", messages=messages, tools=tools, **options).choices[0]
        messages.append(choice.message)
        said += [choice.message.content] if choice.message.content else []
        if choice.finish_reason != "tool_calls":
            answer = (choice.message.content or "").lower().replace(",", "")
            return has_result and choice.finish_reason == "stop" and task.fact in answer, said
        for call in choice.message.tool_calls or []:
            said.append(f"{call.function.name}({call.function.arguments})")
            is_right = call.function.name == task.tool and task.argument in call.function.arguments.lower()
            has_result |= is_right
            messages.append(
                {"role": "tool", "tool_call_id": call.id, "content": task.result if is_right else "Not found."}
            )
    return False, said


def run_agent(url: str) -> tuple[bool, str]:
    """The SDK's default route, /v1/responses. With tracing off, it contacts nothing but this server."""
    agents.set_tracing_disabled(True)
    asked = []

    @agents.function_tool
    def count_visitors(museum: str) -> str:
        """Count today's visitors to a museum."""
        asked.append(museum)
        return "4817"

    model = agents.OpenAIResponsesModel("any", openai.AsyncOpenAI(base_url=url, api_key="unused", max_retries=0))
    settings = agents.ModelSettings(temperature=0, max_tokens=REPLY_TOKENS)
    agent = agents.Agent(
        "Guide", instructions="You are a helpful guide.", model=model, model_settings=settings, tools=[count_visitors]
    )
    try:
        answer = str(
            agents.Runner.run_sync(agent, "How many people visited the Prado today?", max_turns=MOST_TURNS).final_output
        )
    except agents.AgentsException as error:
        return False, str(error)
    return bool(asked) and "4817" in answer.replace(",", ""), answer


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--threads")
    parser.add_argument("--tasks", choices=["main", "extra"], default="main")
    parser.add_argument("--show", action="store_true", help="print what the model said in the tasks that pass too")
    args = parser.parse_args()
    tasks = MAIN if args.tasks == "main" else EXTRA
    with serving(args.model, ["--threads", args.threads] if args.threads else []) as port:
        url = f"http://127.0.0.1:{port}/v1"
        client = openai.OpenAI(base_url=url, api_key="unused", max_retries=0, timeout=3600)
        with ThreadPoolExecutor(len(tasks)) as pool:
            outcomes = list(pool.map(run_task, [client] * len(tasks), tasks, [*tasks[1:], tasks[0]]))
        for task, (passed, said) in zip(tasks, outcomes, strict=True):
            print(
                f"{'pass' if passed else 'FAIL'}  {task.question}", said if args.show or not passed else "", flush=True
            )
        finished, answer = run_agent(url)
    total = sum(passed for passed, _ in outcomes)
    print(f"{total} of {len(tasks)} tasks ended in an answer that uses the result")
    print(f"The Agents SDK {'finished' if finished else 'FAILED'}: {answer!r}")
    return 0 if finished and 10 * total >= 9 * len(tasks) else 1


if __name__ == "__main__":
    raise SystemExit(main())
