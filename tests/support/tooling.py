from lobes import Context
from lobes.core.blocks import text_of
from lobes.tools import Toolbox

CTX = Context(deps={"key": "hunter2-secret"}, scope="acme", session="s1", call_id="toolu_1")
PNG = b"\x89PNG\r\n\x1a\n" + bytes(16)


def made(source):
    [only] = Toolbox([source])
    return only


async def run(source, /, **args):
    tool = made(source)
    return await tool.run(CTX, tool.parse(args))


async def said(source, /, **args):
    return text_of((await run(source, **args)).content, "\n")
