"""The fuzzer's targets, on the inputs that once broke them and on each one-step change to their seeds."""

import contextlib

import pytest

from fuzz.mutate import every_change
from fuzz.seeds import CALLING, EPISODE, STREAM, lines
from fuzz.targets import TARGETS

NOT_JSON = ("agent_file", "panel_file", "csv_rows", "sheet_rows", "number_format")
DRAFT = "http://json-schema.org/draft-0%d/schema#"
HUGE = "9" * 5000


def nested(levels):
    return b"[" * levels + b"]" * levels


FINDINGS = [
    *(
        ("agent_file", f"---\nname: {value}\n---\nHi".encode())
        for value in ('!!int ""', "!!bool x", "!!timestamp x", f"0x{HUGE}", r'"\UFFFFFFFF"')
    ),
    ("panel_file", f"timeout = {HUGE}".encode()),
    ("panel_file", f'[[reviewers]]\nid = "a"\nmax_tokens = 0x{HUGE}'.encode()),
    ("failure", b"1 Jan 10000 00:00:00 GMT"),
    ("failure", b"1 Jan 99999999999999999999 00:00:00 GMT"),
    ("schema", lines({"$schema": DRAFT % 4, "patternProperties": {"(": {}}}, {"a": 1})),
    ("schema", lines({"$schema": DRAFT % 7, "type": "array", "prefixItems": 1})),
    ("schema", lines({"pattern": "a{99999999999999999999}"})),
    ("schema", lines({"type": "string", "format": "regex"}, "a{99999999999999999999}")),
    ("answer", b'{"a": "\\ud800", "stock": %b}' % nested(400)),
    ("reply", lines(CALLING).replace(b'"tea"', nested(195))),
    ("stream", STREAM.replace(b'\\"tea\\"', nested(198))),
    ("json_rows", b'{"id": "a", "x": %b}' % nested(900)),
    ("episode", EPISODE.replace(b'"tools": []', b'"tools": [{"input_schema": {}}]')),
]


@pytest.mark.slow
@pytest.mark.parametrize("name", [it for it in TARGETS if it not in NOT_JSON])
def test_a_field_that_is_missing_or_of_another_type_gives_one_of_our_errors_at_worst(name):
    target, seeds = TARGETS[name]
    changed = []
    for seed in seeds:
        with contextlib.suppress(ValueError):
            changed += every_change(seed)
    assert changed
    for data in changed:
        target(data)


@pytest.mark.parametrize(("name", "data"), FINDINGS, ids=lambda value: value if isinstance(value, str) else "")
def test_what_the_fuzzer_found_gives_one_of_our_errors_at_worst(name, data):
    TARGETS[name][0](data)
