"""The platform table: every fact about a place that serves the models is data in `platforms.json`."""

import json
import re
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path

from . import Model

_PLAIN_ID = re.compile(r"(claude-[a-z0-9-]+?)(?:-(\d{8}))?")
_BEDROCK_ID = re.compile(r"(?:arn:.*/)?(?:([a-z-]+)\.)?anthropic\.")


@dataclass(frozen=True)
class Platform:
    name: str
    cloud: bool = False
    """Whether its owner decides which features an account gets."""
    batches: bool = True
    files: bool = True
    rewrites_body: bool = False
    """Whether its SDK client needs the request as data, and not as bytes."""
    spelling: str = "{id}"
    dated_spelling: str = "{id}-{date}"
    profiles: dict[str, str] = field(default_factory=dict)
    """The inference profile for a region, by the start of the region's name."""
    premiums: dict[str, str] = field(default_factory=dict)
    """The factor on list prices, by the start of a profile's or a region's name."""

    def spell(self, model: Model, region: str) -> str:
        """The id that it knows the model by. An id that is already in a platform's spelling is left alone."""
        if not self.cloud or not (plain := _PLAIN_ID.fullmatch(model.id)):
            return model.id
        name, date = plain.groups()
        if self.profiles and model.bedrock_id:
            name, date = model.bedrock_id, None
        spelling = self.dated_spelling if date else self.spelling
        return spelling.format(id=name, date=date, profile=_by_start(self.profiles, region))

    def premium(self, model: Model, region: str) -> Decimal:
        """The factor on list prices. A Bedrock id names its own profile, also when it goes through a gateway."""
        premiums = self.premiums
        if "anthropic." in model.id and (bedrock := _BEDROCK_ID.match(model.id)):
            premiums = premiums or PLATFORMS["bedrock"].premiums
            region = region if region.startswith("us-gov") else bedrock[1] or region
        return Decimal(_by_start(premiums, region) or 1) if premiums and model.regional_premium else Decimal(1)


def _by_start(values: dict[str, str], name: str) -> str:
    return next((value for start, value in values.items() if name.startswith(start)), "")


PLATFORMS = {
    name: Platform(name, **facts)
    for name, facts in json.loads(Path(__file__).with_name("platforms.json").read_bytes()).items()
}
