"""A stand-in for an LLM, so that the example needs no key and no network."""

import re

from pydantic_ai import ModelMessage, ModelResponse, RequestUsage, TextPart, ToolCallPart, ToolReturnPart
from pydantic_ai.models.function import AgentInfo, FunctionModel


def scripted_model(priced_as: str, *, gives_up: bool) -> FunctionModel:
    """When a refund to the card fails, the model either gives up or offers a voucher."""

    def next_step(messages: list[ModelMessage]) -> TextPart | ToolCallPart:
        order = int(re.findall(r"\d+", str(messages[0].parts[-1].content))[0])
        newest = messages[-1].parts[-1]
        if isinstance(newest, ToolReturnPart):
            if "expired" not in str(newest.content):
                return TextPart(f"Your order was {newest.content}.")
            return TextPart("Sorry.") if gives_up else ToolCallPart("refund", {"order": order, "to": "voucher"})
        if "Where" in str(newest.content):
            return ToolCallPart("lookup_order", {"order": order})
        if "money back" in str(newest.content):
            return ToolCallPart("refund", {"order": order, "to": "card"})
        return TextPart("Goodbye.")

    async def respond(messages: list[ModelMessage], _: AgentInfo) -> ModelResponse:
        return ModelResponse([next_step(messages)], usage=RequestUsage(input_tokens=1_000, output_tokens=100))

    return FunctionModel(respond, model_name=priced_as)
