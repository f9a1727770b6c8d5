"""Turning a request's wishes about reasoning into template variables, and a bound."""

from typing import Any

from ortgen.chat.request import EFFORTS, ChatError, ChatRequest
from ortgen.chat.template import ChatTemplate

_BUDGETS = {"none": 0, "minimal": 128, "low": 512, "medium": 2048}  # tokens


def plan_effort(template: ChatTemplate, request: ChatRequest) -> tuple[dict[str, Any], int | None]:
    """The variables, and the most tokens of reasoning. An effort that the template acts on sets no bound."""
    effort, budget = request.reasoning_effort, request.reasoning_budget
    if effort is not None and effort not in EFFORTS:
        raise ChatError(f"reasoning_effort must be one of {', '.join(EFFORTS)}, not {effort!r:.80}", "reasoning_effort")
    if budget is not None and (type(budget) is not int or not 0 <= budget < 2**31):
        raise ChatError(f"reasoning_budget must be a number of tokens, not {budget!r:.80}", "reasoning_budget")
    if (effort is None and budget is None) or template.reasoning is None:
        return {}, None
    if budget is None and (effort == "none" or effort not in template.efforts):
        budget = _BUDGETS.get(str(effort))
    variables: dict[str, Any] = dict.fromkeys(("enable_thinking", "thinking"), budget != 0)
    known = [known for known in template.efforts if known != "none" or budget == 0]
    if known and (effort or budget == 0 or "none" in template.efforts):  # Such a template may not think unless told.
        rank = EFFORTS.index("none" if budget == 0 else effort or "high")
        variables["reasoning_effort"] = next((e for e in known if EFFORTS.index(e) >= rank), known[-1])
    return variables, budget
