import asyncio

import pytest
from mcp.client.oauth import ClientCredentialsAuth
from support.mcp_oauth import CLIENT, SECRET, serving

import lobes


def guarded(server, secret):
    url = f"{server.url}/mcp"
    auth = ClientCredentialsAuth(url, issuer=server.url, client_id=CLIENT, client_secret=secret, scopes=[])
    return lobes.MCP(url=url, auth=auth, allow=["menu"])


@pytest.mark.parametrize("streams", [False, True])
def test_a_token_is_fetched_kept_between_runs_and_renewed(claude, streams):
    with serving(streams) as server:
        agent = lobes.Agent(tools=[guarded(server, SECRET)])

        def ask(run):
            claude.call("menu")
            claude.reply("Pizza.")
            episode = run("What is there?").episode.dumps()
            assert claude.requests[-1].prompt == "Pizza \ufffd"
            assert SECRET not in episode and "token-" not in episode

        ask(agent.run_sync)
        ask(lambda prompt: asyncio.run(agent.run(prompt)))
        assert server.tokens == ["token-0"]
        server.tokens.append("revokes the first")
        ask(agent.run_sync)
        assert server.tokens[-1] == "token-2"


def test_a_refused_sign_in_stops_the_run_before_any_request(claude):
    with serving() as server, pytest.raises(lobes.LobesError, match=r"cannot connect.*invalid_client") as raised:
        lobes.Agent(tools=[guarded(server, "wrong-secret")]).run_sync("What is there?")
    assert "wrong-secret" not in str(raised.value)
    assert not claude.requests
