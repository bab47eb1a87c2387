import instructor

from .sdk import REQUEST, async_client, sync_client


def typed(url, form):
    client = instructor.from_anthropic(async_client(url))
    return lambda: client.messages.create(**REQUEST, response_model=form)


def typed_sync(url, form):
    client = instructor.from_anthropic(sync_client(url))
    return lambda: client.messages.create(**REQUEST, response_model=form)
