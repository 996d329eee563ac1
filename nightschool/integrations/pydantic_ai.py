"""Pydantic AI: `Agent(model, capabilities=[Nightschool(rec, enforce_budget=True)])`."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import asynccontextmanager
from copy import copy
from dataclasses import replace
from typing import Any, Self

from pydantic import ValidationError

from nightschool.exceptions import needs_extra
from nightschool.integrations.metering import ModelCall, ModelName, Request
from nightschool.integrations.runs import Adapter, Run, no_verdict

with needs_extra("pydantic-ai"):
    from pydantic_ai import AgentRunResult, DeferredToolRequests, ModelSettings, RunContext, ToolDefinition, exceptions
    from pydantic_ai.capabilities import AbstractCapability, WrapRunHandler, WrapToolExecuteHandler
    from pydantic_ai.messages import ModelMessage, ModelResponse, ToolCallPart
    from pydantic_ai.models import Model, ModelRequestParameters, StreamedResponse
    from pydantic_ai.models.fallback import FallbackModel
    from pydantic_ai.models.wrapper import WrapperModel

_NOT_FAILURES = (
    exceptions.ApprovalRequired,
    exceptions.CallDeferred,
    exceptions.RunCancelled,
    exceptions.SkipToolExecution,
)
# What a tool's ModelRetry or ToolFailed has become by the time that a capability sees it.
_ENVELOPES = (exceptions.ToolRetryError, exceptions.ToolFailedError, exceptions.ToolRetriesExceeded)


class Nightschool(Adapter, AbstractCapability[Any]):
    """A capability that records an agent's runs, meters its model calls and orders its tools."""

    id = "nightschool"  # So that one given to a run replaces the agent's, and nothing is counted twice.
    _run: Run

    # The base class is a dataclass, which would find any two adapters equal.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    @classmethod
    def combine(cls, capabilities: Sequence[AbstractCapability[Any]]) -> AbstractCapability[Any]:
        return capabilities[-1]

    @classmethod
    def get_serialization_name(cls) -> None:
        return None

    async def for_run(self, ctx: RunContext[Any]) -> Self:
        return copy(self)

    async def wrap_run(self, ctx: RunContext[Any], *, handler: WrapRunHandler) -> AgentRunResult[Any]:
        run = self._run = Run(self, ctx.conversation_id if _awaits_results(ctx.messages) else None)
        try:
            with run.current():
                result = await handler()
            run.stop_if_refused()
        except BaseException as error:
            run.end(no_verdict() if isinstance(error, _NOT_FAILURES) else error)
            run.stop_if_refused()
            raise
        run.end(pause=ctx.conversation_id if isinstance(result.output, DeferredToolRequests) else None)
        return result

    def get_wrapper_model(self, model: Model) -> Model:
        return _MeteredModel(model, self)

    async def on_tool_validate_error(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: str | dict[str, Any],
        error: ValidationError | exceptions.ModelRetry,
    ) -> dict[str, Any]:
        self._run.end_call(self._run.begin_call(call.tool_name), error)
        raise error

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: dict[str, Any],
        handler: WrapToolExecuteHandler,
    ) -> Any:
        run = self._run
        recorded = run.begin_call(call.tool_name)
        try:
            result = await handler(args)
            run.stop_if_refused()
        except BaseException as error:
            raised = (error.__cause__ or error) if isinstance(error, _ENVELOPES) else error
            run.end_call(recorded, no_verdict() if isinstance(raised, _NOT_FAILURES) else raised)
            run.stop_if_refused()
            raise
        run.end_call(recorded)
        return result


class _MeteredModel(WrapperModel):
    """Sees each attempt at a request as it is sent, after every capability has had its say."""

    def __init__(self, wrapped: Model, adapter: Nightschool) -> None:
        super().__init__(wrapped)
        self._adapter = adapter

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        call, settings, parameters = await self._begin(messages, model_settings, model_request_parameters)
        try:
            response = await self.wrapped.request(messages, settings, parameters)
        except BaseException as error:
            call.abandon(error)
            raise
        self._settle(call, response)
        return response

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AsyncGenerator[StreamedResponse]:
        call, settings, parameters = await self._begin(messages, model_settings, model_request_parameters)
        stream = None
        try:
            async with self.wrapped.request_stream(messages, settings, parameters, run_context) as stream:
                yield stream
        except BaseException as error:
            if stream is None:
                call.abandon(error)
            raise
        finally:
            if stream is not None:
                response = stream.get()
                # The usage of a broken stream is too low. Where nothing was reserved, it is all there is to go by.
                if response.state in ("incomplete", "interrupted") and self._adapter.enforce_budget:
                    call.abandon(no_verdict())
                else:
                    self._settle(call, response)

    async def _begin(
        self, messages: list[ModelMessage], settings: ModelSettings | None, parameters: ModelRequestParameters
    ) -> tuple[ModelCall, ModelSettings | None, ModelRequestParameters]:
        run = self._adapter._run
        call = ModelCall(run)
        parameters = replace(parameters, function_tools=run.order(parameters.function_tools, lambda tool: tool.name))
        if self._adapter.enforce_budget:
            models = _members(self.wrapped)
            limits = [{**(model.settings or {}), **(settings or {})}.get("max_tokens") for model in models]
            limit = max((one for one in limits if isinstance(one, int)), default=self._adapter.max_output_tokens)
            if not all(limits):
                settings = (settings or ModelSettings()) | ModelSettings(max_tokens=limit)
            tools = [*parameters.function_tools, *parameters.output_tools]
            content = (
                [message.parts for message in messages],
                [(tool.name, tool.description, tool.parameters_json_schema, tool.return_schema) for tool in tools],
                parameters.instruction_parts,
                parameters.output_object,
            )
            names = [ModelName(model.model_name, model.system) for model in models]
            await call.areserve(self._adapter, Request(names, content, limit))
        return call, settings, parameters

    def _settle(self, call: ModelCall, response: ModelResponse) -> None:
        model = ModelName(response.model_name or self.model_name, response.provider_name)
        call.settle(model, response.usage.input_tokens, response.usage.output_tokens, response.usage.cache_read_tokens)


def _members(model: Model) -> list[Model]:
    """The models that could answer a request to this one."""
    inner = model
    while isinstance(inner, WrapperModel):
        inner = inner.wrapped
    return [one for member in inner.models for one in _members(member)] if isinstance(inner, FallbackModel) else [model]


def _awaits_results(history: Sequence[ModelMessage]) -> bool:
    """Whether the last response has a tool call with no answer, as after a pause for approval or a deferred call."""
    answered = set()
    for message in reversed(history):
        if isinstance(message, ModelResponse):
            return any(call.tool_call_id not in answered for call in message.tool_calls)
        answered |= {getattr(part, "tool_call_id", None) for part in message.parts}
    return False
