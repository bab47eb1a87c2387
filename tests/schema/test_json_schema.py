import contextlib
import json
import re

import jsonschema
import pytest
from support.schemas import UNLIMITED, assert_portable, strict

from lobes import ConfigError
from lobes.core.schema import Invalid, shape_of

INT, STR = {"type": "integer"}, {"type": "string"}
DRAFT_4, DRAFT_7 = "http://json-schema.org/draft-04/schema#", "http://json-schema.org/draft-07/schema#"


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


@pytest.mark.parametrize(
    ("schema", "wire", "own"),
    [
        (record(a={"type": ["integer", "null"], "minimum": 1}), {"a": None}, {"a": None}),
        (record(value=INT), {"value": 1}, {"value": 1}),
        ({"properties": {"a": {"type": "string", "nullable": True, "x-note": 1}}}, {"a": "b"}, {"a": "b"}),
        ({"oneOf": [INT, STR]}, {"value": 1}, 1),
        ({"allOf": [record(a=INT)]}, {"value": {"a": 1}}, {"a": 1}),
        ({"enum": ["a", 1, None]}, {"value": "A"}, "a"),
        ({"type": "number", "multipleOf": 0.01}, {"value": 19.99}, 19.99),
        ({"type": "object", "patternProperties": {"^a": INT}}, {"value": [{"key": "a", "value": 1}]}, {"a": 1}),
        ({"type": "array", "prefixItems": [INT, STR], "items": False}, {"value": {"0": 1, "1": "b"}}, [1, "b"]),
        ({"$schema": DRAFT_7, "type": "array", "items": [INT], "additionalItems": False}, {"value": {"0": 1}}, [1]),
        ({"$schema": DRAFT_4, "type": "integer", "minimum": 0, "exclusiveMinimum": True}, {"value": 1}, 1),
        (record(a=INT, b={"$ref": "#/properties/a"}), {"a": 1, "b": 2}, {"a": 1, "b": 2}),
        ({"$ref": "#/definitions/a~1b%20c", "definitions": {"a/b c": record(a=INT)}}, {"a": 1}, {"a": 1}),
        (record(a={"$ref": "#n"}) | {"$defs": {"x": INT | {"$anchor": "n"}}}, {"a": 1}, {"a": 1}),
        (record(a={"$ref": "urn:n"}) | {"$defs": {"x": INT | {"$id": "urn:n"}}}, {"a": 1}, {"a": 1}),
        (record(**{"$ref": STR, "id": INT}), {"$ref": "x", "id": 1}, {"$ref": "x", "id": 1}),
    ],
)
def test_round_trip(schema, wire, own):
    shape = shape_of(schema)
    assert strict(schema).read(json.dumps(wire)) == own
    assert shape.prompted.schema == schema
    assert shape.prompted.read(json.dumps(own)) == own
    assert_portable(shape.loose.schema)


@pytest.mark.parametrize(
    ("schema", "own"),
    [
        ({}, [1]),
        ({"type": "object"}, {"a": 1}),
        ({"type": "array"}, [1]),
        ({"enum": [[1], {"a": 2}]}, [1]),
        (record(a=INT) | {"additionalProperties": STR}, {"a": 1, "b": "c"}),
        (record(a=INT) | {"required": ["a", "b"]}, {"a": 1, "b": "c"}),
        (record(a=INT) | {"anyOf": [record(b=STR)]}, {"a": 1, "b": "c"}),
        (record(a=INT) | {"if": record(a={"const": 1}), "then": record(b=STR)}, {"a": 1, "b": "c"}),
        ({"allOf": [record(a=INT), record(b=STR)]}, {"a": 1, "b": "c"}),
        ({"type": "array", "prefixItems": [INT]}, [1, "more"]),
        ({"type": "array", "items": {"$ref": "#"}}, [[], [[]]]),
        (record(a=True), {"a": [1]}),
    ],
)
def test_what_the_subset_would_lose_is_not_strict(schema, own):
    shape = shape_of(schema)
    assert shape.strict(UNLIMITED) is None
    assert shape.prompted.read(json.dumps(own)) == own
    assert_portable(shape.loose.schema)
    assert shape.loose.take({"value": own} if "value" in shape.loose.schema.get("properties", ()) else own) == own


def test_errors_name_the_place_through_references():
    schema = record(rows={"type": "array", "items": {"$ref": "#/$defs/row"}})
    schema["$defs"] = {"row": record(n=INT | {"minimum": 2}, day={"type": "string", "format": "date"})}
    with pytest.raises(Invalid) as caught:
        strict(schema).take({"rows": [{"n": 1, "day": "soon"}]})
    assert caught.value.errors == ["rows.0.n: 1 is less than the minimum of 2", "rows.0.day: 'soon' is not a 'date'"]


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        (record(a={"type": "str"}), "$.properties.a.type"),
        (record(a=STR | {"pattern": "("}), "$.properties.a.pattern"),
        (record(a=STR | {"required": True}), "$.properties.a.required"),
        ({"$ref": "#/parts/a", "parts": {"a": {"minimum": "one"}}}, "#/parts/a.minimum"),
        ({"$ref": "#/$defs/gone"}, "'#/$defs/gone'"),
        ({"$ref": "http://127.0.0.1:9/schema.json"}, "nothing is fetched"),
        ({"anyOf": [{"$ref": "#"}, INT]}, "circle"),
        ({"name": "string", "age": "integer"}, "no JSON Schema"),
        ({"name": str}, "JSON Schema dict"),
        ({"$schema": 3}, "$schema"),
    ],
)
def test_a_bad_schema_is_refused_with_its_place(schema, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        shape_of(schema)


def test_a_changed_dict_gets_a_new_shape_and_leaves_the_old_alone():
    schema = record(a={"const": 1})
    before = shape_of(schema)
    assert shape_of(record(a={"const": 1})) is before
    schema["properties"]["a"]["const"] = True
    assert shape_of(schema).prompted.read('{"a": true}') == {"a": True}
    assert before.prompted.schema["properties"]["a"]["const"] is not True


def nested(depth):
    schema = INT
    for _ in range(depth - 1):
        schema = {"type": "array", "items": schema}
    return schema


def test_the_depth_limit():
    assert strict(nested(64))
    for depth in (65, 230, 5000):
        with pytest.raises(ConfigError, match="nested"):
            shape_of(nested(depth))


def test_shared_definitions_do_not_blow_up():
    defs = {f"d{n}": record(a={"$ref": f"#/$defs/d{n + 1}"}, b={"$ref": f"#/$defs/d{n + 1}"}) for n in range(30)}
    schema = {"$ref": "#/$defs/d0", "$defs": defs | {"d30": {"type": "object", "additionalProperties": INT}}}
    assert len(strict(schema).encoded) < 10_000
    assert len(shape_of(schema).loose.encoded) < 10_000


def test_a_recursive_union_is_validated_without_blowing_up():
    schema = {"anyOf": [INT, *(record(of={"$ref": "#"}, op={"const": op}) for op in ("abs", "neg", "not"))]}
    good, bad = 1, "one"
    for _ in range(30):
        good, bad = {"op": "not", "of": good}, {"op": "not", "of": bad}
    assert shape_of(schema).prompted.take(good) == good
    with pytest.raises(Invalid):
        shape_of(schema).prompted.take(bad)


@pytest.mark.parametrize("draft", [{}, {"$schema": DRAFT_4}, {"$schema": DRAFT_7}])
@pytest.mark.parametrize(
    ("field", "good"),
    [(STR, "x"), (STR | {"enum": ["x"]}, "x"), ({"$ref": "#/components/n"}, 1), ({"allOf": [INT]}, 1)],
)
def test_openapi_nullable_lets_the_model_say_null(draft, field, good):
    form = strict(
        draft | record(a=field | {"nullable": True}, b=INT | {"nullable": False}) | {"components": {"n": INT}}
    )
    assert {"type": "null"} in form.schema["properties"]["a"]["anyOf"]
    assert form.schema["properties"]["b"] == INT
    assert b"components" not in form.encoded
    for value in (None, good):
        assert form.take({"a": value, "b": 1}) == {"a": value, "b": 1}
    for bad in ({"a": [], "b": 1}, {"a": None, "b": None}):
        with pytest.raises(Invalid):
            form.take(bad)


@pytest.mark.parametrize("draft", [{}, {"$schema": DRAFT_4}])
@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("date-time", "2024-02-29T23:59:59.5+01:00", ["yesterday", "2023-02-29T00:00:00Z", "2024-01-01T00:00:00"]),
        ("time", "09:30:00Z", ["noon", "24:00:00Z", "09:30:00Z\n"]),
        ("date", "2024-02-29", ["2023-02-29"]),
        ("duration", "P1Y2DT3.5S", ["long", "P", "P1DT"]),
        ("email", "zoë+x@example.com", ["a@", "a b@example.com"]),
        ("hostname", "a-1.example.com", ["a b", "-a.com", "a" * 64]),
        ("uri", "urn:a:b%20c?d=[1]#e", ["not a uri", "example.com/a", "https://example.com/a b"]),
        ("uuid", "123e4567-e89b-12d3-a456-426614174000", ["x"]),
    ],
)
def test_formats_are_checked_with_no_optional_package(draft, name, good, bad):
    form = strict(draft | record(a={"type": ["string", "null"], "format": name}))
    for value in (good, None):
        assert form.take({"a": value}) == {"a": value}
    for value in bad:
        with pytest.raises(Invalid, match=f"is not a '{name}'"):
            form.take({"a": value})


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (INT | {"minimum": 0, "exclusiveMinimum": True}, 1, 0),
        ({"type": "array", "items": [INT]}, [1], ["a"]),
        ({"$schema": "https://json-schema.org/draft-07/schema", "type": "array", "items": [INT]}, [1], ["a"]),
        ({"$schema": DRAFT_4, "type": "integer", "const": 3}, 3, 4),
        ({"type": "object", "dependencies": {"a": ["b"]}}, {"a": 1, "b": 2}, {"a": 1}),
    ],
)
def test_rules_of_another_draft_hold(schema, good, bad):
    form = shape_of(schema).prompted
    assert form.take(good) == good
    with pytest.raises(Invalid):
        form.take(bad)


@pytest.mark.parametrize(
    "field",
    [
        INT,
        {"type": "number", "maximum": 1},
        {"enum": ["a", 1]},
        {"type": "string", "format": "date"},
        {"anyOf": [{"type": "boolean"}, {"type": "null"}]},
        {"type": "array", "items": STR},
        record(b=INT),
        record(b=INT) | {"additionalProperties": False},
        {"type": "object", "additionalProperties": STR},
    ],
)
def test_everyday_keywords_take_what_jsonschema_takes(field):
    values = [None, True, 1, 1.0, 2.5, "a", "2027-01-31", "2027-02-31", [], ["a"], [1], {}, {"b": 1}, {"b": "1"}]
    form = shape_of(record(a=field)).prompted
    judge = jsonschema.Draft202012Validator(field, format_checker=jsonschema.FormatChecker(["date"]))
    for value in [*values, {"b": 1, "c": 1}]:
        with contextlib.nullcontext() if judge.is_valid(value) else pytest.raises(Invalid):
            form.read(json.dumps({"a": value}))
