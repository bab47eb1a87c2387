import copy
import datetime as dt
import enum
import json
import subprocess
import sys
from collections.abc import Callable, Iterable
from decimal import Decimal
from typing import Annotated, Any, Literal, NamedTuple

import pytest
from pydantic import AliasPath, AwareDatetime, BaseModel, ConfigDict, Field, create_model, field_validator
from support.schemas import LIMITS, UNLIMITED, assert_portable, strict

from lobes import ConfigError
from lobes.core.schema import Invalid, shape_of


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    toys: dict[str, int]


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"
    toys: list[str]


class User(BaseModel):
    name: str
    boss: "User | None" = None


class Place(NamedTuple):
    lat: float
    lon: float = 0
    height: float = 0


def errors_of(read, given):
    with pytest.raises(Invalid) as caught:
        read(given)
    return caught.value.errors


def value_schema(output):
    return strict(output).schema["properties"]["value"]


def test_dict_fields_do_not_come_back_empty():
    assert strict(Cat).schema["properties"]["toys"]["type"] == "array"
    assert strict(Cat).read('{"toys": [{"key": "ball", "value": 2}]}') == Cat(toys={"ball": 2})


def test_pattern_keyed_dict_keeps_its_pattern():
    output = dict[Annotated[str, Field(pattern="^[a-z]{2}$")], int]
    assert value_schema(output)["items"]["properties"]["key"]["pattern"] == "^[a-z]{2}$"
    assert strict(output).read('{"value": [{"key": "en", "value": 1}]}') == {"en": 1}
    assert "pattern" in errors_of(strict(output).read, '{"value": [{"key": "english", "value": 1}]}')[0]


def test_enum_choices_are_sent_as_an_enum():
    assert value_schema(Literal["a", "b"]) == {"type": "string", "enum": ["a", "b"]}


def test_length_limits_move_to_the_description_and_hold_locally():
    output = Annotated[list[int], Field(min_length=2, max_length=3, description="Scores.")]
    assert value_schema(output)["description"] == "Scores.\n(maxItems: 3, minItems: 2)"
    assert "at most 3 items" in errors_of(strict(output).read, '{"value": [1, 2, 3, 4]}')[0]


@pytest.mark.parametrize(("field", "most"), [((int, 0), 24), ((int | None, ...), 16)])
def test_many_optional_or_union_fields_are_counted_before_sending(field, most):
    def model(count):
        return create_model("Wide", **{f"f{n}": field for n in range(count)})

    assert strict(model(most))
    assert strict(model(most + 1)) is None
    assert strict(model(87), UNLIMITED)


def test_self_referring_models_fall_back_to_the_prompt():
    shape, data = shape_of(User), {"name": "a", "boss": {"name": "b"}}
    assert shape.strict(UNLIMITED) is None
    assert shape.prompted.read(json.dumps(data)) == shape.loose.take(data) == User(name="a", boss=User(name="b"))
    assert_portable(shape.loose.schema)
    assert list(shape.loose.schema["properties"]) == ["name", "boss"]


def test_nested_list_sent_as_a_json_string_is_decoded_once_where_no_string_fits():
    class Args(BaseModel):
        ids: list[int]
        either: list[int] | str = ""
        anything: Any = None

    take = shape_of(Args).loose.take
    assert take({"ids": "[1]", "either": "[2]", "anything": "[3]"}) == Args(ids=[1], either="[2]", anything="[3]")
    assert errors_of(take, {"ids": json.dumps("[1]")}) == ["ids: Input should be a valid array"]


def test_take_neither_changes_nor_keeps_its_argument():
    given = {"a": [[1]], "b": "[[2]]"}
    before = copy.deepcopy(given)
    shape_of(dict[str, list[Any]]).loose.take(given)["a"][0].append(2)
    assert given == before


@pytest.mark.parametrize(
    "output",
    [
        Any,
        dict[str, Any],
        list,
        create_model("Open", __config__=ConfigDict(extra="allow"), a=int),
        dict[str, int] | list[str],
        create_model("A", x=dict[str, int]) | create_model("B", x=list[int]),
        tuple[int] | create_model("Zero", first=(int, Field(alias="0"))),
    ],
)
def test_what_the_subset_would_lose_or_confuse_is_not_strict(output):
    assert strict(output, UNLIMITED) is None
    assert_portable(shape_of(output).loose.schema)


def test_extras_of_an_open_model_are_kept():
    model = create_model("Open", __config__=ConfigDict(extra="allow"), a=int)
    assert shape_of(model).prompted.read('{"a": 1, "b": [2]}').model_extra == {"b": [2]}


@pytest.mark.parametrize("output", [Cat | Dog, Annotated[Cat | Dog, Field(discriminator="kind")]])
def test_a_union_requires_its_tags_and_is_decoded_by_them(output):
    form = strict(output)
    assert "kind" in form.schema["$defs"]["Cat"]["required"]
    assert form.read('{"value": {"kind": "Cat", "toys": []}}') == Cat(toys={})
    assert form.read('{"value": {"kind": "dog", "toys": []}}') == Dog(toys=[])


def test_a_miscapitalised_tag_does_not_slip_into_another_member():
    named = create_model("Named", toys=list[str])
    assert strict(Dog | named).read('{"value": {"kind": "DOG", "toys": []}}') == Dog(toys=[])


def test_capitalisation_is_mended_only_when_unambiguous():
    assert strict(list[Literal["low", "High"]]).read('{"value": ["LOW", "high"]}') == ["low", "High"]
    assert strict(Literal["low"] | str).read('{"value": "LOW"}') == "LOW"
    assert strict(Literal["mb", "MB"]).read('{"value": "MB"}') == "MB"
    assert errors_of(strict(Literal["mb", "MB"]).read, '{"value": "Mb"}')


@pytest.mark.parametrize(("key", "one", "other"), [(str, "a", "a"), (int, "1", 1), (Literal["a"], "a", "A")])
def test_a_repeated_key_is_invalid(key, one, other):
    entries = [{"key": one, "value": 1}, {"key": other, "value": 2}]
    assert errors_of(strict(dict[key, int]).take, {"value": entries}) == [f"(root): the key {one!r} is repeated"]


def test_named_tuples_keep_their_names_and_refuse_a_gap():
    assert value_schema(Place)["properties"]["0"]["title"] == "Lat"
    assert strict(Place).read('{"value": {"1": 2, "0": 1}}') == Place(1, 2)
    assert "no gap" in errors_of(strict(Place).read, '{"value": {"0": 1, "2": 3}}')[0]


@pytest.mark.parametrize("spelled", ['"12345678901234567890.123456789010"', "12345678901234567890.123456789010"])
def test_decimals_lose_no_digits(spelled):
    model = create_model("Bill", total=Decimal | None, rate=float)
    for form in (strict(model), shape_of(model).prompted):
        bill = form.read(f'{{"total": {spelled}, "rate": 0.5}}')
        assert (str(bill.total), bill.rate) == (spelled.strip('"'), 0.5)


def test_only_an_aware_datetime_is_made_to_carry_an_offset():
    assert value_schema(AwareDatetime)["format"] == "date-time"
    assert "format" not in value_schema(dt.datetime)


@pytest.mark.parametrize("pattern", [r"\bx", "(?i)x", r"^\w+$", "x{1,500}", r"\p{L}"])
def test_a_pattern_beyond_the_subset_is_described(pattern):
    schema = value_schema(Annotated[str, Field(pattern=pattern)])
    assert schema == {"type": "string", "description": f"(pattern: {json.dumps(pattern)})"}


def test_aliases_and_names_that_are_keywords_survive():
    class Level(enum.IntEnum):
        ONE = 1

    class Odd(BaseModel):
        ref: Level = Field(alias="$ref")
        defs: int = Field(alias="$defs")
        title: str
        default: int = 4
        deep: int = Field(validation_alias=AliasPath("outer", 0))

    for form in (strict(Odd), shape_of(Odd).loose, shape_of(Odd).prompted):
        assert list(form.schema["properties"]) == ["$ref", "$defs", "title", "default", "deep"]
        odd = form.read('{"$ref": 1, "$defs": 2, "title": "t", "deep": 5}')
        assert odd.model_dump() == {"ref": 1, "defs": 2, "title": "t", "default": 4, "deep": 5}


def test_names_that_risk_a_refusal_are_not_sent():
    model = create_model("Answer", reasoning=str, explanation=str, trace=str)
    assert b"reasoning" not in strict(model).encoded.lower()
    expected = model(reasoning="r", explanation="e", trace="t")
    assert strict(model).take({"explanation_": "r", "explanation": "e", "details": "t"}) == expected
    assert strict(model).take(expected.model_dump()) == expected


@pytest.mark.parametrize(
    ("output", "text", "expected"),
    [
        (list[int], "[1]", [1]),
        (set[int], "[1, 1]", {1}),
        (dict[str, int], '{"value": 1}', {"value": 1}),
        (dict[str, tuple[int, str]], '{"a": [1, "b"]}', {"a": (1, "b")}),
        (Cat | None, '{"toys": {"a": 1}}', Cat(toys={"a": 1})),
        (Literal["yes", "no"], "No\n", "no"),
    ],
)
def test_the_callers_own_shape_is_read_when_an_endpoint_ignores_the_format(output, text, expected):
    assert strict(output).read(text) == expected


def test_a_botched_wrapper_is_not_read_as_a_model_of_defaults():
    output = create_model("Defaults", a=(int, 0)) | None
    assert errors_of(strict(output).read, '{"value": 3}')
    assert strict(output).read('{"value": {"a": 1}, "note": "x"}').a == 1


@pytest.mark.parametrize(
    "text",
    [
        'Sure [1]: {"name": "a ``` }"} Anything else? {smile}',
        'Sure:\r\n```json\r\n{"name": "a ``` }"}\r\n```\r\nDone.',
        '```json\n{"name": "a ``` }"}```',
        '```python\nprint(1)\n```\n```{"name": "a ``` }"}```',
    ],
)
def test_prose_and_fences_around_one_value(text):
    assert shape_of(User).prompted.read(text) == User(name="a ``` }")


@pytest.mark.parametrize(
    "text",
    [
        "",
        "I cannot.",
        '{"name": "a"} or {"name": "b"}',
        'Not this:\n```\n{"name": "a"}\n```\nbut {"name": "b"}',
        '{"boss": {"name": "inner"}, "name": ',
        '{boss: {"name": "inner"}}',
        'Like {"name": "example"}, so: {"name": "a",}',
        "[" * 100_000,
        '{"name": "a", "boss":' * 5000,
    ],
    ids=lambda text: text[:30],
)
def test_no_value_or_several_or_a_broken_one_is_invalid(text):
    assert errors_of(shape_of(User).prompted.read, text)


def test_nan_is_not_json():
    assert errors_of(shape_of(list[float]).prompted.read, "[NaN]")


@pytest.mark.parametrize("text", ['{"name": "a\\ud83d"}', '{"name": "a\ud83d"}'], ids=["escaped", "raw"])
def test_a_lone_surrogate_is_replaced(text):
    assert shape_of(User).prompted.read(text).name == "a\ufffd"


def test_errors_are_bounded_in_count_and_length():
    errors = errors_of(shape_of(dict[str, int]).loose.take, {f"{n}" + "k" * 5000: "x" for n in range(500)})
    assert len(errors) == 10
    assert all(len(line) <= 300 and line.endswith("as an integer") for line in errors)


def test_the_callers_validator_runs_once_and_is_quoted():
    seen = []

    class Even(BaseModel):
        n: int

        @field_validator("n")
        @classmethod
        def refuse(cls, n):
            seen.append(n)
            raise ValueError("must be even")

    assert errors_of(strict(Even).read, '{"n": 3}') == ["n: Value error, must be even"]
    assert seen == [3]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('{"val', None),
        ('{"value": [{"key": "a", "value": {"0": "he', {"a": ["he"]}),
        ('{"value": [{"key": "a", "value": {"0": "hey", "1": 2}}, {"key": "b', {"a": ["hey", 2]}),
    ],
)
def test_partial_data_has_the_callers_shape(text, expected):
    assert strict(dict[str, tuple[str, int]]).partial(text) == expected


def test_partial_skips_the_prose_before_the_value():
    partial = shape_of(User).prompted.partial
    assert partial("1. Here") is None
    assert partial('1. Here:\n```json\n{"name": "A') == {"name": "A"}


@pytest.mark.parametrize(
    "output",
    [
        *(None, "int", [int], 3, print, errors_of, User(name="a"), type("Plain", (), {}), list["Missing"]),  # noqa: F821
        *(Callable[[], int], type[int], Iterable[int], dict[tuple[int, int], int], dict[Literal[1], int]),
    ],
    ids=lambda output: type(output).__name__,
)
def test_what_no_reply_could_satisfy_is_refused_before_a_request(output):
    with pytest.raises(ConfigError, match="output"):
        shape_of(output)


def test_a_model_that_builds_late_works():
    model = create_model("Late", __config__=ConfigDict(defer_build=True), a=int)
    assert strict(model).read('{"a": 1}').a == 1


def test_shapes_are_cached_without_confusing_types_that_compare_equal():
    assert shape_of(list[User]) is shape_of(list[User])
    assert shape_of(Cat).strict(LIMITS) is shape_of(Cat).strict(LIMITS)
    unhashable = Annotated[int, []]
    assert shape_of(unhashable) is shape_of(unhashable)
    assert value_schema(list[Literal[1]])["items"]["type"] == "integer"
    assert value_schema(list[Literal[True]])["items"]["type"] == "boolean"
    assert value_schema(int | str)["anyOf"] == value_schema(str | int)["anyOf"][::-1]


def test_the_cache_is_bounded():
    first = shape_of(Literal["first"])
    for n in range(600):
        shape_of(Literal[n])
    assert shape_of(Literal["first"]) is not first


def test_a_type_nested_too_deeply_is_refused():
    for depth in (70, 3000):
        output = int
        for _ in range(depth):
            output = list[output]
        with pytest.raises(ConfigError, match="nested"):
            shape_of(output)


def test_plain_text_imports_neither_pydantic_nor_jsonschema():
    code = "import sys, lobes.core.schema as s\n"
    code += "print(s.shape_of(str).is_text, {'pydantic', 'jsonschema'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "True set()"


@pytest.mark.parametrize("base", [enum.Flag, enum.IntFlag])
def test_flags_can_be_combined(base):
    access = base("Access", ["READ", "WRITE"])
    assert "enum" not in value_schema(access)
    assert "READ: 1, WRITE: 2" in value_schema(access)["description"]
    assert strict(access).read('{"value": 3}') == access.READ | access.WRITE


def test_keys_that_pydantic_could_never_read_cost_no_request():
    plain = enum.Enum("Plain", ["A", "B"])
    for output in (dict[plain, int], dict[plain, plain], dict[Literal[1] | None, int], dict[Literal[1] | bool, int]):
        with pytest.raises(ConfigError, match="use an IntEnum"):
            shape_of(output)
    assert strict(dict[Literal[True], int]).read('{"value": [{"key": "true", "value": 1}]}') == {True: 1}
