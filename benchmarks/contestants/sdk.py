import asyncio
import functools

import anthropic

from ..work import IN_FLIGHT, MAX_TOKENS, MODEL, PROMPT, read_page

REQUEST = {"model": MODEL, "max_tokens": MAX_TOKENS, "messages": [{"role": "user", "content": PROMPT}]}


def async_client(url):
    return anthropic.AsyncAnthropic(base_url=url, http_client=anthropic.DefaultAioHttpClient(), open_telemetry=False)


shared_client = functools.cache(async_client)


def sync_client(url):
    return anthropic.Anthropic(base_url=url, open_telemetry=False)


def typed(url, form):
    client = async_client(url)

    async def ask():
        return (await client.messages.parse(**REQUEST, output_format=form)).parsed_output

    return ask


def typed_sync(url, form):
    client = sync_client(url)
    return lambda: client.messages.parse(**REQUEST, output_format=form).parsed_output


def rows(url, form):
    client = async_client(url)
    request = REQUEST | {
        "output_config": {"format": {"type": "json_schema", "schema": anthropic.transform_schema(form)}}
    }

    async def worker(prompts, answers):
        for prompt in prompts:
            message = await client.messages.create(**request | {"messages": [{"role": "user", "content": prompt}]})
            answers.append(form.model_validate_json(message.content[0].text))

    async def ask_all(prompts):
        answers = []
        await asyncio.gather(*(worker(prompts, answers) for _ in range(IN_FLIGHT)))
        return answers

    return ask_all


def loop(url):
    client, tools = async_client(url), [anthropic.beta_async_tool(read_page)]

    async def run():
        return (await client.beta.messages.tool_runner(**REQUEST, tools=tools).until_done()).content[-1].text

    return run


def deltas(url):
    """Raw events, joined by hand: the SDK's fastest way, which builds no message."""
    client = async_client(url)

    async def read():
        events = await client.messages.create(**REQUEST, stream=True)
        return [event.delta.text async for event in events if event.type == "content_block_delta"]

    return read


def deltas_sync(url):
    client = sync_client(url)

    def read():
        events = client.messages.create(**REQUEST, stream=True)
        return [event.delta.text for event in events if event.type == "content_block_delta"]

    return read


CACHE_SETTINGS = [(ttl, places) for ttl in ("5m", "1h") for places in ("messages", "system", "system and messages")]


def content(prompt, document):
    source = {"type": "text", "media_type": "text/plain", "data": document}
    return [*([{"type": "document", "source": source}] if document else ()), {"type": "text", "text": prompt}]


def conversation(url, setting, system, tools):
    """The SDK has a switch only for the messages, so the system prompt is marked by hand."""
    client, (ttl, places), history = shared_client(url), setting, []
    mark = {"cache_control": {"type": "ephemeral", "ttl": ttl}}
    options = {"model": MODEL, "max_tokens": MAX_TOKENS} | (mark if "messages" in places else {})
    if system:
        options["system"] = [{"type": "text", "text": system} | (mark if "system" in places else {})]
    named = {tool.name: tool for tool in map(anthropic.beta_async_tool, tools)}
    if named:
        options["tools"] = [tool.to_dict() for tool in named.values()]

    async def say(prompt, document):
        blocks = content(prompt, document)
        while blocks:
            history.append({"role": "user", "content": blocks})
            reply = await client.messages.create(**options, messages=history)
            history.append({"role": "assistant", "content": reply.content})
            blocks = [
                {"type": "tool_result", "tool_use_id": call.id, "content": await named[call.name].call(call.input)}
                for call in reply.content
                if call.type == "tool_use"
            ]
        return reply.content[-1].text

    return say
