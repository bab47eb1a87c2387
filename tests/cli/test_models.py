from support.command import Terminal, data, lobes

from lobes.core.models import MODELS, SLUGS


def test_the_table_has_a_line_for_each_model():
    head, *lines = lobes("models").stdout.splitlines()
    assert head.split()[:2] == ["slug", "id"] and len(lines) == len(MODELS)
    assert all(model.id in line and model.slug in line for model, line in zip(MODELS, lines, strict=True))
    assert any("retired 2026-11-30" in line for line in lines)


def test_no_cell_is_folded_on_a_narrow_terminal(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    with Terminal("models") as terminal:
        assert terminal.exit_code() == 0
    lines = terminal.screen.decode().splitlines()[1:]
    assert all(model.id in line and model.slug in line for model, line in zip(MODELS, lines, strict=False))
    assert len(lines) == len(MODELS) + 2


def test_a_mistyped_command_suggests_the_nearest():
    done = lobes("modles")
    assert done.exit_code == 2 and "Did you mean 'models'?" in done.stderr


def test_the_json_has_every_slug_and_exact_prices():
    models = {model["id"]: model for model in data("models")}
    assert {slug for model in models.values() for slug in model["slugs"]} == SLUGS.keys()
    assert models["claude-haiku-5-5"]["price"]["cache_write_5m"] == "0.125"
