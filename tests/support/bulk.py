"""For tests of `Atom.map`."""


def echo(claude):
    """Whatever else is not scripted gets its prompt back, in capitals."""
    claude.reply(lambda request: request.prompt.upper(), times=None)


async def collect(rows):
    return [row async for row in rows]


def outputs(rows):
    """Each row's answer, or the type of its error."""
    return [row.result.output if row.result else type(row.error) for row in rows]
