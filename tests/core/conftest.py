from support.wire import api, transport, waits  # noqa: F401
