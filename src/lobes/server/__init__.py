"""The HTTP API and the console. The store is the only record, so any process on it can take any request."""
