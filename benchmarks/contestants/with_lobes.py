import contextlib

import lobes

from ..work import IN_FLIGHT, MODEL, PROMPT, read_page


def typed(url, form):
    atom = lobes.Atom(lobes.Claude(MODEL, base_url=url))

    async def ask():
        return (await atom.ask(PROMPT, output=form)).output

    return ask


def typed_sync(url, form):
    atom = lobes.Atom(lobes.Claude(MODEL, base_url=url))
    return lambda: atom.ask_sync(PROMPT, output=form).output


def rows(url, form):
    atom = lobes.Atom(lobes.Claude(MODEL, base_url=url))

    async def ask_all(prompts, **job):
        return [row.result.output async for row in atom.map(prompts, output=form, concurrency=IN_FLIGHT, **job)]

    return ask_all


def rows_sync(url, form):
    atom = lobes.Atom(lobes.Claude(MODEL, base_url=url))
    return lambda prompts: [row.result.output for row in atom.map_sync(prompts, output=form, concurrency=IN_FLIGHT)]


def rows_on_disk(url, form):
    ask_all = rows(url, form)
    return lambda prompts, path: ask_all(prompts, job="rows", store=path)


def loop(url):
    agent = lobes.Agent(lobes.Claude(MODEL, base_url=url), tools=[read_page], max_turns=10_000)

    async def run():
        return (await agent.run(PROMPT)).output

    return run


async def loop_on_disk(url, path):
    claude = lobes.Claude(MODEL, base_url=url)
    agent = lobes.Agent(claude, name="reader", tools=[read_page], max_turns=10_000, store=path)
    return (await agent.run(PROMPT, session="one")).output


def team(url, helper_url):
    helper = lobes.Agent(lobes.Claude(MODEL, base_url=helper_url), name="helper", tools=[read_page])
    lead = lobes.Agent(lobes.Claude(MODEL, base_url=url), tools=[helper.as_tool(description="Reads.")])

    async def run():
        return (await lead.run(PROMPT)).output

    return run


@contextlib.asynccontextmanager
async def durable_turns(url, database, in_flight):
    agent = lobes.Agent(lobes.Claude(MODEL, base_url=url), name="reader", tools=[read_page], store=database)

    async def turn(session):
        return (await agent.run(PROMPT, session=session)).output

    yield turn


def deltas(url):
    atom = lobes.Atom(lobes.Claude(MODEL, base_url=url))

    async def read():
        async with atom.stream(PROMPT) as stream:
            pieces = [event.text async for event in stream if event.type == "text"]
            await stream.result()
        return pieces

    return read


def deltas_sync(url):
    atom = lobes.Atom(lobes.Claude(MODEL, base_url=url))

    def read():
        with atom.stream_sync(PROMPT) as stream:
            pieces = [event.text for event in stream if event.type == "text"]
            stream.result()
        return pieces

    return read
