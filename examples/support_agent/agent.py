"""A support agent's server. It keeps nothing between turns, so any copy of it can take any turn of a conversation."""

import asyncio
import json
import sys
from typing import Any, Literal

from pydantic_ai import Agent, ModelMessagesTypeAdapter, ToolFailed
from scripted import scripted_model

from nightschool import Recorder
from nightschool.integrations.pydantic_ai import Nightschool

# Put real models here, such as "openai:gpt-4o-mini" and "openai:gpt-4o".
MODELS = {"small": scripted_model("gpt-4o-mini", gives_up=True), "large": scripted_model("gpt-4o", gives_up=False)}

rec = Recorder("support-bot", project="shop")
agent = Agent(
    instructions="Help this shop's customer. Say 'refunded' only once a refund has gone through.",
    capabilities=[Nightschool(rec, enforce_budget=True)],  # Records tool calls, failures and spend.
)


@agent.tool_plain
async def lookup_order(order: int) -> str:
    """Say where an order is."""
    return "delivered"


@agent.tool_plain
async def refund(order: int, to: Literal["card", "voucher"]) -> str:
    """Pay an order back."""
    if to == "card" and order % 3:
        raise ToolFailed(f"the card for order {order} has expired")
    return "refunded"


async def reply(ticket: str, message: str, history: list[Any], last: bool) -> dict[str, Any]:
    """One turn. A conversation is one attempt at its ticket, and keeps its model, wherever its turns land."""
    async with rec.task(ticket, task_type="refund", resume=bool(history)) as task:
        model = MODELS[task.route(MODELS)]
        result = await agent.run(
            message, model=model, message_history=ModelMessagesTypeAdapter.validate_python(history)
        )
        if last:
            task.finish(success=True)  # As far as the agent can tell. The customer's feedback will replace this.
    return {"answer": result.output, "history": json.loads(result.all_messages_json())}


async def serve() -> None:
    """Stands in for a web server: each line of standard input is a list of requests that arrive together."""
    await rec.aready(30)  # Loads the advice.
    while line := await asyncio.to_thread(sys.stdin.readline):
        replies = await asyncio.gather(*(reply(**request) for request in json.loads(line)))
        print(json.dumps(replies), flush=True)
    await rec.aclose(30)  # Ships what is left, because this process's disk goes away with it.


if __name__ == "__main__":
    asyncio.run(serve())
