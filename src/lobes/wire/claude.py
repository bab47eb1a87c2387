"""`Claude`: a model, the way to reach it, and how to ask it."""

import copy
import math
import os
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any, Literal, TypeAlias

from .._util.checks import one_of, optional_seconds, seconds, whole_number
from .._util.jsonio import Json, decode, encode
from .._util.sync import blocking
from ..core.cost import Price
from ..core.models import DEFAULT_MODEL, EFFORTS, Model, resolve
from ..errors import ConfigError
from . import files
from .route import Route

DEFAULT_MAX_TOKENS = 16_000
MIN_THINKING_BUDGET = 1024

ThinkingMode: TypeAlias = Literal["adaptive", "disabled", "between_tools"] | int
_DERIVED = ("model", "messages", "system", "tools", "stream", "max_tokens")


class Claude:
    """Opens nothing and needs no key until its first request. With no credential, the ANTHROPIC_* settings apply."""

    def __init__(
        self,
        model: str | None = None,
        *,
        api_key: str | None = None,
        auth_token: str | None = None,
        base_url: str | None = None,
        client: Any = None,
        max_tokens: int | None = None,
        thinking: ThinkingMode | None = None,
        effort: Literal["low", "medium", "high", "xhigh", "max"] | None = None,
        cache: bool | Literal["5m", "1h"] = True,
        fallback: "ModelLike | Iterable[ModelLike] | None" = None,
        max_retries: int = 3,
        timeout: float | None = None,
        idle_timeout: float = 300,
        on_mismatch: Literal["recover", "drop", "error"] = "recover",
        price: Price | Mapping[str, Any] | None = None,
        betas: Iterable[str] | None = None,
        extra_body: Mapping[str, Any] | None = None,
        skills: Iterable[str | Mapping[str, str]] | None = None,
    ) -> None:
        self.names_model = model is not None
        """If not, whoever is given this `Claude` may choose its own default model."""
        self.model = resolve(DEFAULT_MODEL if model is None else model)
        self.name = DEFAULT_MODEL if model is None else model
        """The slug or id as it was given."""
        self.route = Route(api_key, auth_token, base_url, client)
        self.max_tokens = max_tokens
        self.thinking = thinking
        self.effort = effort
        self.cache = one_of("cache", cache, (True, False, "5m", "1h"))
        self.max_retries = whole_number("max_retries", max_retries, least=0)
        self.timeout = optional_seconds("timeout", timeout)
        self.idle_timeout = seconds("idle_timeout", idle_timeout)
        self.on_mismatch = one_of("on_mismatch", on_mismatch, ("recover", "drop", "error"))
        self.price = _price(price)
        self.betas = _betas(betas or ())
        self.extra_body = _extra_body(extra_body)
        self.skills = _skills(skills or ())
        self._check_settings()
        others = (fallback,) if isinstance(fallback, str | Claude) else fallback or ()
        self.fallback: tuple[Claude, ...] = ()
        self.fallback = tuple(other if isinstance(other, Claude) else self.using(other) for other in others)

    @property
    def chain(self) -> tuple["Claude", ...]:
        """This model, then its fallbacks."""
        return self, *self.fallback

    def using(self, model: str) -> "Claude":
        """The same route and settings for another model, less those that it would refuse."""
        other = copy.copy(self)
        other.name, other.model, other.names_model = model, resolve(model), True
        if other.model.id != self.model.id:
            other.price = None
        if _effort_refusal(other.model, other.effort):
            other.effort = None
        if other.max_tokens and other.model.max_output:
            other.max_tokens = min(other.max_tokens, other.model.max_output)
        if _thinking_refusal(other.model, other.thinking, other.effort):
            other.thinking = None
        return other

    def or_default(self, model: str) -> "Claude":
        """This `Claude` if it names a model, and otherwise the same settings for `model`."""
        if self.names_model:
            return self
        other = copy.copy(self)
        other.name, other.model = model, resolve(model)
        other._check_settings()
        return other

    def _check_settings(self) -> None:
        model = self.model
        if refusal := _thinking_refusal(model, self.thinking, self.effort) or _effort_refusal(model, self.effort):
            raise ConfigError(refusal)
        self.cap()

    def cap(self, max_tokens: int | None = None) -> int:
        """The `max_tokens` in force for a call that asks for this one."""
        limit = self.model.max_output
        if max_tokens is None:
            max_tokens = self.max_tokens
        if max_tokens is None:
            max_tokens = min(DEFAULT_MAX_TOKENS, limit or DEFAULT_MAX_TOKENS)
        elif whole_number("max_tokens", max_tokens) > (limit or math.inf):
            raise ConfigError(f"{self.model.id} writes at most {limit:,} tokens: lower max_tokens from {max_tokens:,}")
        if isinstance(self.thinking, int) and self.thinking >= max_tokens:
            raise ConfigError(
                f"thinking counts towards max_tokens ({max_tokens:,}): raise that above {self.thinking:,}"
            )
        return max_tokens

    async def upload(
        self, source: str | os.PathLike[str] | bytes, *, name: str | None = None, expires: int | None = None
    ) -> str:
        """Store a file with the Files API, for `expires` seconds or until it is deleted, and return its id."""
        return await files.upload(self, source, name, expires)

    async def delete_file(self, id: str) -> None:
        """Delete a file that was uploaded, or that code execution made."""
        await files.delete(self, id)

    upload_sync = blocking(upload)
    delete_file_sync = blocking(delete_file)

    def __repr__(self) -> str:
        return f"Claude({self.model.id!r})"


ModelLike: TypeAlias = str | Claude


def as_claude(model: ModelLike) -> Claude:
    return model if isinstance(model, Claude) else Claude(model)


def as_dollars(amount: Decimal | float | str) -> Decimal:
    try:
        exact = Decimal(str(amount))
        if exact.is_finite() and exact >= 0:
            return exact
    except ArithmeticError:
        pass
    raise ConfigError(f"a budget is a number of dollars, not {amount!r}")


def require_prices(claude: Claude) -> None:
    """A budget cannot be kept without the price of every model that may answer."""
    for member in claude.chain:
        if member.price is None and member.model.price is None:
            raise unpriced(member.model.id)


def unpriced(model_id: str) -> ConfigError:
    advice = "run without a budget or, in Python, pass Claude(price=lobes.Price(input=..., output=...))"
    return ConfigError(f"a budget needs the price of {model_id}: {advice}")


def _thinking_refusal(model: Model, thinking: ThinkingMode | None, effort: str | None) -> str | None:
    if thinking is None:
        return None
    budget = isinstance(thinking, int) and thinking >= MIN_THINKING_BUDGET
    if not budget and thinking not in ("adaptive", "disabled", "between_tools"):
        return f'thinking must be "adaptive", "disabled" or {MIN_THINKING_BUDGET} tokens or more, not {thinking!r}'
    if not model.known or (thinking == "disabled" and not model.thinking):
        return None
    if model.thinking == ("adaptive",) and thinking != "adaptive":
        return (
            f'{model.id} always thinks, adaptively: leave out thinking={thinking!r}; effort="low" makes it think less'
        )
    if ("enabled" if budget else thinking) not in model.thinking:
        modes = " or ".join("a number of tokens" if mode == "enabled" else repr(mode) for mode in model.thinking)
        return f"{model.id} refuses thinking={thinking!r}: leave it out" + (f", or use {modes}" if modes else "")
    ceiling = model.max_effort_without_thinking
    if thinking in ("disabled", "between_tools") and ceiling and effort in EFFORTS[EFFORTS.index(ceiling) + 1 :]:
        return f"{model.id} must think at effort={effort!r}: leave out thinking, or lower effort to {ceiling!r}"
    return None


def _effort_refusal(model: Model, effort: str | None) -> str | None:
    levels = model.efforts if model.known else EFFORTS
    if effort is None or effort in levels:
        return None
    return f"{model.id} refuses effort={effort!r}: leave it out" + (f", or use {', '.join(levels)}" if levels else "")


def _price(price: Price | Mapping[str, Any] | None) -> Price | None:
    if price is None or isinstance(price, Price):
        return price
    try:
        return Price(**price)
    except (TypeError, ValueError, ArithmeticError):
        raise ConfigError(f"price must be like lobes.Price(input=3, output=15), in $/MTok, not {price!r}") from None


def _betas(betas: Iterable[str]) -> tuple[str, ...]:
    listed = (betas,) if isinstance(betas, str) else tuple(betas)
    for beta in listed:
        if not isinstance(beta, str) or not (beta.isascii() and beta.isprintable()):
            raise ConfigError(f"{beta!r} is not the name of a beta")
    return listed


def _skills(skills: Iterable[str | Mapping[str, str]]) -> list[Json]:
    listed = []
    for skill in (skills,) if isinstance(skills, str | Mapping) else skills:
        given = dict(skill) if isinstance(skill, Mapping) else {"skill_id": skill}
        if not given.get("skill_id") or not all(isinstance(value, str) for value in given.values()):
            raise ConfigError(f'a skill is a name such as "xlsx", an id, or a dict with a skill_id, not {skill!r}')
        listed.append({"type": "custom" if given["skill_id"].startswith("skill_") else "anthropic"} | given)
    return listed


def _extra_body(extra_body: Mapping[str, Any] | None) -> Json:
    for name in _DERIVED:
        if name in (extra_body or ()):
            raise ConfigError(f"extra_body cannot set {name!r}, which lobes derives from the call")
    try:
        copied: Json = decode(encode(dict(extra_body))) if extra_body else {}
    except (TypeError, ValueError) as error:
        raise ConfigError(f"extra_body must be a JSON object: {error}") from None
    if not isinstance(copied.get("output_config", {}), dict):
        raise ConfigError("extra_body's output_config must be a JSON object")
    return copied
