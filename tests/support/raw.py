"""Plain HTTP to the simulator, with no client in between to mend or refuse a request."""

import http.client
import json
from dataclasses import dataclass
from typing import Any

MODEL = "claude-sonnet-5-6"


@dataclass
class Response:
    status: int
    headers: Any
    text: str

    @property
    def json(self):
        return json.loads(self.text)

    @property
    def error(self):
        return self.json["error"]["message"]

    @property
    def events(self):
        return [json.loads(line[6:]) for line in self.text.split("\n") if line.startswith("data: ")]

    @property
    def turn(self):
        assert self.status == 200, self.text
        return {"role": "assistant", "content": self.json["content"]}


def connect(claude, body, *, path="/v1/messages", version="2026-10-21", betas=(), headers=None, timeout=30):
    connection = http.client.HTTPConnection("127.0.0.1", claude.port, timeout=timeout)
    sent = {"x-api-key": "key", "anthropic-version": version, "anthropic-beta": ",".join(betas)} | (headers or {})
    data = body if isinstance(body, bytes) else json.dumps(body)
    connection.request("POST", path, data, {name: value for name, value in sent.items() if value})
    return connection


def post(claude, body, **options):
    connection = connect(claude, body, **options)
    try:
        response = connection.getresponse()
        return Response(response.status, response.headers, response.read().decode())
    finally:
        connection.close()


def body(*messages, **fields):
    listed = [user(message) if isinstance(message, str) else message for message in messages or ["Hello"]]
    return {"model": MODEL, "max_tokens": 4096, "messages": listed} | fields


def send(claude, *messages, betas=(), version="2026-10-21", **fields):
    return post(claude, body(*messages, **fields), betas=betas, version=version)


def user(*content):
    return _message("user", content)


def assistant(*content):
    return _message("assistant", content)


def system(*content):
    return _message("system", content)


def _message(role, content):
    return {"role": role, "content": [text(block) if isinstance(block, str) else block for block in content]}


def text(words, **fields):
    return {"type": "text", "text": words, **fields}


def use(id):
    return {"type": "tool_use", "id": id, "name": "look", "input": {}}


def result(id, **fields):
    return {"type": "tool_result", "tool_use_id": id, "content": "found", **fields}


def closed(**properties):
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def tool(name="look", **fields):
    return {"name": name, "input_schema": closed(), **fields}


def output(schema):
    return {"output_config": {"format": {"type": "json_schema", "schema": schema}}}
