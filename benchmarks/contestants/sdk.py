import asyncio

import anthropic

from ..work import IN_FLIGHT, MAX_TOKENS, MODEL, PROMPT, read_page

REQUEST = {"model": MODEL, "max_tokens": MAX_TOKENS, "messages": [{"role": "user", "content": PROMPT}]}


def async_client(url):
    return anthropic.AsyncAnthropic(base_url=url, http_client=anthropic.DefaultAioHttpClient(), open_telemetry=False)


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


def loop(url, cached, **options):
    client, tools = async_client(url), [anthropic.beta_async_tool(read_page)]
    if cached:
        options["cache_control"] = {"type": "ephemeral"}

    async def run():
        return (await client.beta.messages.tool_runner(**REQUEST, tools=tools, **options).until_done()).content[-1].text

    return run


def full_history_loop(url, cached):
    return loop(url, cached, thread=False)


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
