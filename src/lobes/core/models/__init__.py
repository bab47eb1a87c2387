"""The model table: every fact about a model is data in `table.json`, newest first."""

import functools
import json
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from ...errors import ConfigError
from ..cost import Price

DEFAULT_MODEL = "claude/sonnet"
EFFORTS = ("low", "medium", "high", "xhigh", "max")


@dataclass(frozen=True)
class StrictLimits:
    """What all the strict schemas of one request may hold together. `None` is unlimited."""

    tools: int
    optional: int | None
    unions: int | None


@dataclass(frozen=True, eq=False)
class Model:
    """The defaults describe a model that the table does not know: nothing is assumed of it."""

    id: str
    """As it is sent, so a platform's own spelling is kept."""
    slug: str | None = None
    aliases: tuple[str, ...] = ()
    description: str = ""
    status: Literal["active", "deprecated", "retired", "unknown"] = "unknown"
    retires: str | None = None
    cutoff: str | None = None
    price: Price | None = None
    long_prompt_above: int | None = None
    long_prompt_price: Price | None = None
    context_window: int | None = None
    max_output: int | None = None
    min_cacheable: int | None = None
    thinking: tuple[str, ...] = ()
    thinks_by_default: bool = False
    prefix_check: Literal["always", "by_account", "none"] = "none"
    efforts: tuple[str, ...] = ()
    max_effort_without_thinking: str | None = None
    strict: StrictLimits | None = None
    """`None` where there is no native structured output."""
    forced_tools: bool = False
    prefill: bool = False
    system_role: Literal["yes", "ignored", "no"] = "no"
    """Whether system messages, and with them tool changes, work in mid-conversation."""
    distrusts_system_after_results: bool = False
    compaction: bool = False
    sampling: bool = False
    """Whether API version 2023-06-01 takes `temperature` for it."""
    bedrock_version: str | None = None
    bedrock_id: str | None = None
    """Where Bedrock's name for it, after `anthropic.`, is not its id."""
    no_schema_on: tuple[str, ...] = ()
    """The platforms that have no structured output for it."""
    regional_premium: bool = True

    @property
    def known(self) -> bool:
        return self.slug is not None

    @property
    def successor(self) -> "Model | None":
        """The newest active model of its family."""
        return SLUGS[self.slug.rpartition("/")[0]] if self.slug else None


def _model(row: dict[str, Any]) -> Model:
    converters: dict[str, Any] = {"price": Price, "long_prompt_price": Price, "strict": StrictLimits}
    for name, value in row.items():
        if isinstance(value, dict):
            row[name] = converters[name](**value)
        elif isinstance(value, list):
            row[name] = tuple(value)
    return Model(**row)


def _slugs() -> dict[str, Model]:
    slugs: dict[str, Model] = {}
    for model in MODELS:
        assert model.slug
        if model.status == "active":
            slugs.setdefault(model.slug.rpartition("/")[0], model)
        slugs[model.slug] = model
    code = {slug.replace("claude/", "claude/code/"): model for slug, model in slugs.items()}
    return slugs | {"claude/code": slugs[DEFAULT_MODEL]} | code


MODELS = tuple(_model(row) for row in json.loads(Path(__file__).with_name("table.json").read_bytes()))
SLUGS = _slugs()
_BY_ID = {name: model for model in MODELS for name in (model.id, *model.aliases)}

# Bedrock: [arn:.../][region.]anthropic.ID[-v1[:0]]. Vertex: ID[@date|@default]. Foundry: ID[-fast].
_PLATFORM_ID = re.compile(r"(?:(?:arn:.*/)?(?:[a-z-]+\.)?anthropic\.)?(.+?)(?:-v\d+(?::\d+)?|@default|-fast)?")


@functools.lru_cache(256)
def find(model_id: str) -> Model:
    """The facts behind a model id, in any platform's spelling. An id that the table lacks gives an unknown model."""
    spelled = _PLATFORM_ID.fullmatch(model_id)
    model = _BY_ID.get(spelled[1].replace("@", "-")) if spelled else None
    return replace(model, id=model_id) if model else Model(model_id)


def resolve(name: str) -> Model:
    """The model that a slug or an id names."""
    if not isinstance(name, str) or not name.strip():
        raise ConfigError(f"a model is a slug such as {DEFAULT_MODEL!r}, a model id or a Claude, not {name!r}")
    if name in SLUGS:
        return find(SLUGS[name].id)
    if not name.lower().startswith("claude/"):
        return find(name)
    raise ConfigError(f"no model has the slug {name!r}; did you mean {nearest(name)!r}? `lobes models` lists them")


def nearest(name: str) -> str:
    from difflib import get_close_matches

    return get_close_matches(name.lower(), [*SLUGS, *_BY_ID], n=1, cutoff=0)[0]
