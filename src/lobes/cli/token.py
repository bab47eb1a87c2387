"""`lobes token`."""

import asyncio

import click

from ..errors import ConfigError
from ..server import revoke_sync, token_sync
from ..store import Store
from .common import remark, say, store_option
from .settings import store_for


@click.command()
@click.option("--name", metavar="NAME", help="For a person: the name that goes with their decisions.")
@click.option("--read-only", is_flag=True, help="The person can see everything, and change nothing.")
@click.option("--agent", metavar="NAME", help="For a customer: the one agent that they reach.")
@click.option("--scope", metavar="SCOPE", help="For a customer: their scope.")
@click.option("--budget", type=float, metavar="DOLLARS", help="The most that the customer's scope may have spent.")
@click.option("--expires", type=int, metavar="SECONDS", help="Default: 30 days, or an hour for a customer.")
@click.option("--revoke", is_flag=True, help="End TOKEN, or all the tokens of the person or customer.")
@click.option("--everyone", is_flag=True, help="With --revoke: end all tokens but LOBES_TOKEN.")
@click.option("--notify-secret", is_flag=True, help="Print the secret that notifications are signed with.")
@click.argument("given", metavar="[TOKEN]", required=False)
@store_option
def token(
    name: str | None,
    read_only: bool,
    agent: str | None,
    scope: str | None,
    budget: float | None,
    expires: int | None,
    revoke: bool,
    everyone: bool,
    notify_secret: bool,
    given: str | None,
    store: str | None,
) -> None:
    """Print a token for `lobes serve`: a person's (--name) or a customer's (--agent and --scope).

    It holds on every server that uses the same store.
    """
    where = store_for(store)
    if notify_secret:
        if revoke or any(it is not None for it in (name, agent, scope, given)):
            raise ConfigError("--notify-secret takes only --store")
        from ..server.notify import signing_secret

        say(asyncio.run(signing_secret(Store(where))))
    elif revoke:
        if read_only or budget is not None or expires is not None:
            raise ConfigError("--revoke takes no --read-only, --budget or --expires")
        revoke_sync(given, store=where, name=name, agent=agent, scope=scope, everyone=everyone)
        remark("Revoked.")
    elif given is not None or everyone:
        raise ConfigError("to make a person's token, write --name NAME; to end a token, add --revoke")
    else:
        made = token_sync(
            store=where, name=name, read_only=read_only, agent=agent, scope=scope, budget=budget, expires=expires
        )
        say(made)
