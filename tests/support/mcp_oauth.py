"""An MCP server over HTTP that is also its own OAuth authorization server. Its replies are compressed."""

import base64
import gzip
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

CLIENT, SECRET = "shop", "right-secret"
RESULTS = {
    "initialize": {
        "protocolVersion": "2025-06-18",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "guarded", "version": "1"},
    },
    "tools/list": {"tools": [{"name": "menu", "inputSchema": {"type": "object"}}]},
    "tools/call": {"content": [{"type": "text", "text": "Pizza \ud83c"}]},
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = self.server.url
        if "oauth-protected-resource" in self.path:
            return self.send(200, {"resource": f"{url}/mcp", "authorization_servers": [url]})
        if "oauth-authorization-server" in self.path:
            endpoints = {"token_endpoint": f"{url}/token", "authorization_endpoint": f"{url}/authorize"}
            return self.send(200, {"issuer": url, "response_types_supported": ["code"], **endpoints})
        self.send(405, {})

    def do_POST(self):
        body, tokens = self.rfile.read(int(self.headers["content-length"])), self.server.tokens
        scheme, _, credential = self.headers.get("authorization", "").partition(" ")
        if self.path == "/token":
            if base64.b64decode(credential).decode() != f"{CLIENT}:{SECRET}":
                return self.send(401, {"error": "invalid_client"})
            tokens.append(f"token-{len(tokens)}")
            return self.send(200, {"access_token": tokens[-1], "token_type": "Bearer", "expires_in": 3600})
        if scheme != "Bearer" or [credential] != tokens[-1:]:
            return self.send(401, {}, {"www-authenticate": 'Bearer error="invalid_token"'})
        request = json.loads(body)
        if "id" not in request:
            return self.send(202, {})
        result = RESULTS.get(request["method"])
        reply = {"result": result} if result else {"error": {"code": -32601, "message": "no such method"}}
        self.send(200, {"jsonrpc": "2.0", "id": request["id"], **reply})

    def send(self, status, value, headers=None):
        kind, body = "application/json", json.dumps(value)
        if self.server.streams and "jsonrpc" in value:
            kind, body = "text/event-stream", f"event: message\ndata: {body}\n\n"
        self.send_response(status)
        for name, text in {"content-type": kind, "content-encoding": "gzip", **(headers or {})}.items():
            self.send_header(name, text)
        self.end_headers()
        self.wfile.write(gzip.compress(body.encode()))

    def log_message(self, *args):
        pass


@contextmanager
def serving(streams=False):
    """Only the last of the server's `tokens` is valid."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.tokens, server.streams = f"http://127.0.0.1:{server.server_port}", [], streams
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
