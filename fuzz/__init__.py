"""Fuzzing of the parsers that lobes has of its own: `make fuzz`."""
