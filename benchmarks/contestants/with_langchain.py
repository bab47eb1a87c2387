import contextlib
import functools
from typing import Annotated

from langchain_anthropic import ChatAnthropic

from ..work import MAX_TOKENS, MODEL, PROMPT, read_page
from .sdk import async_client, content, shared_client

START = {"messages": [{"role": "user", "content": PROMPT}]}
CONFIG = {"recursion_limit": 10_000, "configurable": {"thread_id": "one"}}


def chat(url):
    model = ChatAnthropic(model=MODEL, max_tokens=MAX_TOKENS, base_url=url)
    model.__dict__["_async_client"] = async_client(url)  # It has no option for the aiohttp transport.
    return model


kept_chat = functools.cache(chat)


def typed(url, form):
    model = chat(url).with_structured_output(form, method="json_schema")
    return lambda: model.ainvoke(PROMPT)


def typed_sync(url, form):
    model = chat(url).with_structured_output(form, method="json_schema")
    return lambda: model.invoke(PROMPT)


def loop(url):
    from langchain.agents import create_agent

    agent = create_agent(chat(url), [read_page])

    async def run():
        return (await agent.ainvoke(START, CONFIG))["messages"][-1].text

    return run


async def loop_on_disk(url, path):
    """LangGraph's best SQLite set-up: the delta channel, which stores each message once."""
    from langchain.agents import AgentState, create_agent
    from langgraph.channels.delta import DeltaChannel
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
    from langgraph.pregel._messages import _messages_delta_reducer

    class State(AgentState):
        messages: Annotated[list, DeltaChannel(_messages_delta_reducer)]

    async with AsyncSqliteSaver.from_conn_string(str(path)) as saver:
        agent = create_agent(chat(url), [read_page], state_schema=State, checkpointer=saver)
        return (await agent.ainvoke(START, CONFIG))["messages"][-1].text


@contextlib.asynccontextmanager
async def durable_turns(url, database, in_flight):
    """With a pool, and LangGraph's default durability, which does not wait for one step's write before the next."""
    from langchain.agents import create_agent
    from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
    from psycopg.rows import dict_row
    from psycopg_pool import AsyncConnectionPool

    settings = {"autocommit": True, "prepare_threshold": 0, "row_factory": dict_row}
    async with AsyncConnectionPool(database, min_size=min(in_flight + 1, 16), kwargs=settings, open=False) as pool:
        await (saver := AsyncPostgresSaver(pool)).setup()
        agent = create_agent(kept_chat(url), [read_page], checkpointer=saver)

        async def turn(session):
            return (await agent.ainvoke(START, {"configurable": {"thread_id": session}}))["messages"][-1].text

        yield turn


def deltas(url):
    model = chat(url)

    async def read():
        return [chunk.text async for chunk in model.astream(PROMPT)]

    return read


CACHE_SETTINGS = [(ttl, "system and messages") for ttl in ("5m", "1h")]


def conversation(url, setting, system, tools):
    from langchain.agents import create_agent
    from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware

    model, history = ChatAnthropic(model=MODEL, max_tokens=MAX_TOKENS, base_url=url), []
    model.__dict__["_async_client"] = shared_client(url)
    middleware = [AnthropicPromptCachingMiddleware(ttl=setting[0])]
    agent = create_agent(model, tools, system_prompt=system or None, middleware=middleware)

    async def say(prompt, document):
        asked = {"role": "user", "content": content(prompt, document)}
        history[:] = (await agent.ainvoke({"messages": [*history, asked]}, CONFIG))["messages"]
        return history[-1].text

    return say
