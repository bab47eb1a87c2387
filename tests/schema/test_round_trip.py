"""Generated types, each with a value spelled three ways: in Python, as the caller's JSON, and on the strict wire."""

import dataclasses
import datetime as dt
import enum
import json
from decimal import Decimal
from typing import Annotated, Any, Literal, NamedTuple

from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator
from pydantic import ConfigDict, Field, create_model
from support.schemas import UNLIMITED, assert_portable, strict
from typing_extensions import TypedDict

from lobes.core.schema import shape_of


class Case(NamedTuple):
    type: Any
    value: Any
    own: Any
    wire: Any
    is_object: bool = False


class Colour(enum.Enum):
    RED = "red"
    DARK = "Dark blue"


def scalar(kind, values, spell=lambda value: value):
    return values.map(lambda value: Case(kind, value, spell(value), spell(value)))


strings = scalar(str, st.text(max_size=6) | st.sampled_from(["[1]", '{"value": 1}', "NaN", "```", "RED"]))
integers = scalar(int, st.integers())
dates = scalar(dt.date, st.dates(), str)
colours = scalar(Colour, st.sampled_from(Colour), lambda colour: colour.value)
scalars = st.one_of(
    strings,
    integers,
    dates,
    colours,
    scalar(bool, st.booleans()),
    scalar(float, st.floats(allow_nan=False, allow_infinity=False)),
    scalar(Decimal, st.decimals(allow_nan=False, allow_infinity=False), str),
    scalar(dt.datetime, st.datetimes().map(lambda moment: moment.replace(fold=0)), dt.datetime.isoformat),
    scalar(Literal["a", "A", 3], st.sampled_from(["a", "A", 3])),
    scalar(Annotated[int, Field(ge=2, le=9)], st.integers(2, 9)),
    scalar(Annotated[str, Field(max_length=3, pattern="^[ab]+$")], st.text("ab", min_size=1, max_size=3)),
)
NAMES = ["a", "value", "key", "title", "default", "type", "properties", "items", "reasoning"]


def as_list(case, count):
    return Case(list[case.type], [case.value] * count, [case.own] * count, [case.wire] * count)


def as_map(key, case, is_empty):
    if is_empty:
        return Case(dict[key.type, case.type], {}, {}, [])
    name = str(key.own)
    return Case(
        dict[key.type, case.type], {key.value: case.value}, {name: case.own}, [{"key": name, "value": case.wire}]
    )


def as_tuple(cases):
    types, values, own, wire, _ = zip(*cases, strict=True)
    return Case(tuple[types], values, list(own), {str(index): item for index, item in enumerate(wire)})


def as_optional(case, is_none):
    kind = case.type | None
    return Case(kind, None, None, None) if is_none else case._replace(type=kind, is_object=False)


def as_record(fields, style):
    types = {name: case.type for name, case in fields.items()}
    values = {name: case.value for name, case in fields.items()}
    if style == "dataclass":
        kind = dataclasses.make_dataclass("Record", types.items())
    elif style == "typed dict":
        kind = TypedDict("Record", types)
    else:
        kind = create_model("Record", __config__=ConfigDict(strict=style == "strict"), **types)
    value = kind.model_construct(**values) if style in ("model", "strict") else kind(**values)
    wire = {name.replace("reasoning", "explanation"): case.wire for name, case in fields.items()}
    return Case(kind, value, {name: case.own for name, case in fields.items()}, wire, is_object=True)


def as_tagged(one, other, has_discriminator):
    members = [
        as_record({"kind": Case(Literal[tag], tag, tag, tag), "body": case}, "model")
        for tag, case in (("one", one), ("other", other))
    ]
    union = members[1].type | members[0].type
    kind = Annotated[union, Field(discriminator="kind")] if has_discriminator else union
    return members[0]._replace(type=kind, is_object=False)


def containers(inner):
    styles = st.sampled_from(["model", "strict", "dataclass", "typed dict"])
    return st.one_of(
        st.builds(as_list, inner, st.integers(0, 2)),
        st.builds(as_map, strings | integers | dates | colours, inner, st.sampled_from([False, False, True])),
        st.builds(as_tuple, st.lists(inner, min_size=1, max_size=3)),
        st.builds(as_optional, inner, st.booleans()),
        st.builds(as_record, st.dictionaries(st.sampled_from(NAMES), inner, min_size=1, max_size=3), styles),
        st.builds(as_tagged, inner, inner, st.booleans()),
    )


cases = st.recursive(scalars, containers, max_leaves=8)


def same(one, other):
    return one == other and repr(one) == repr(other)


@settings(max_examples=250)
@given(cases)
def test_every_form_gives_the_value_back(case):
    shape, form = shape_of(case.type), strict(case.type, UNLIMITED)
    wire = case.wire if case.is_object else {"value": case.wire}
    Draft202012Validator(form.schema).validate(wire)
    assert same(form.read(json.dumps(wire)), case.value)
    assert same(form.take(wire), case.value)
    assert form.partial(json.dumps(wire)) == case.own

    assert_portable(shape.loose.schema)
    is_bare = case.is_object or getattr(case.type, "__origin__", None) is dict
    loose = case.own if is_bare else {"value": case.own}
    Draft202012Validator(shape.loose.schema).validate(loose)
    assert same(shape.loose.take(loose), case.value)

    Draft202012Validator(shape.prompted.schema).validate(case.own)
    assert same(shape.prompted.read(f"Here it is:\n```json\n{json.dumps(case.own)}\n```"), case.value)


@settings(max_examples=150)
@given(cases, cases)
def test_a_member_of_any_union_is_restored_rightly_or_the_union_is_not_strict(case, rival):
    if form := strict(rival.type | case.type, UNLIMITED):
        is_wrapped = not (case.is_object and rival.type == case.type)
        text = json.dumps({"value": case.wire} if is_wrapped else case.wire)
        assert form.partial(text) == case.own
        assert same(form.read(text), shape_of(rival.type | case.type).prompted.read(json.dumps(case.own)))


@settings(max_examples=60)
@given(cases)
def test_the_schema_of_a_type_works_as_a_plain_schema(case):
    form = strict(shape_of(case.type).prompted.schema, UNLIMITED)
    text = json.dumps(case.wire if case.is_object else {"value": case.wire})
    assert form.partial(text) == case.own
    for end in range(len(text)):
        form.partial(text[:end])  # No prefix raises.
