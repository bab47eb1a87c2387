from support.command import data, lobes

from lobes.models import MODELS, SLUGS


def test_the_table_has_a_line_for_each_model():
    head, *lines = lobes("models").stdout.splitlines()
    assert head.split()[:2] == ["slug", "id"] and len(lines) == len(MODELS)
    assert all(model.id in line and model.slug in line for model, line in zip(MODELS, lines, strict=True))
    assert any("retired 2026-11-30" in line for line in lines)


def test_the_json_has_every_slug_and_exact_prices():
    models = {model["id"]: model for model in data("models")}
    assert {slug for model in models.values() for slug in model["slugs"]} == SLUGS.keys()
    assert models["claude-haiku-5-5"]["price"]["cache_write_5m"] == "0.125"
