from pydantic_ai import Agent, BinaryContent, NativeOutput, RunContext, UsageLimits
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.providers.anthropic import AnthropicProvider

from ..work import MAX_TOKENS, MODEL, PROMPT, read_page
from .sdk import async_client, shared_client


def agent_at(url, **options):
    model = AnthropicModel(MODEL, provider=AnthropicProvider(anthropic_client=async_client(url)))
    return Agent(model, model_settings={"max_tokens": MAX_TOKENS}, **options)


def typed(url, form):
    agent = agent_at(url, output_type=NativeOutput(form))

    async def ask():
        return (await agent.run(PROMPT)).output

    return ask


def typed_sync(url, form):
    agent = agent_at(url, output_type=NativeOutput(form))
    return lambda: agent.run_sync(PROMPT).output


def loop(url):
    agent = agent_at(url, tools=[read_page])

    async def run():
        return (await agent.run(PROMPT, usage_limits=UsageLimits(request_limit=None))).output

    return run


def team(url, helper_url):
    child = agent_at(helper_url, tools=[read_page])

    async def helper(ctx: RunContext, prompt: str) -> str:
        """Reads."""
        return (await child.run(prompt, usage=ctx.usage)).output

    lead = agent_at(url, tools=[helper])

    async def run():
        return (await lead.run(PROMPT)).output

    return run


def deltas(url):
    agent = agent_at(url)

    async def read():
        async with agent.run_stream(PROMPT) as stream:
            return [piece async for piece in stream.stream_text(delta=True, debounce_by=None)]

    return read


CACHE_SETTINGS = [(ttl, places) for ttl in ("5m", "1h") for places in ("system", "system and messages")]


def conversation(url, setting, system, tools):
    (ttl, places), history = setting, []
    model = AnthropicModel(MODEL, provider=AnthropicProvider(anthropic_client=shared_client(url)))
    settings = {"max_tokens": MAX_TOKENS, "cache": {"retention": ttl, "messages": "messages" in places}}
    agent = Agent(model, instructions=system or None, tools=tools, model_settings=settings)

    async def say(prompt, document):
        parts = [BinaryContent(document.encode(), media_type="text/plain"), prompt] if document else prompt
        result = await agent.run(parts, message_history=history, usage_limits=UsageLimits(request_limit=None))
        history[:] = result.all_messages()
        return result.output

    return say
