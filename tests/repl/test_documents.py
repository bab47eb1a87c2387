"""Documents that a Repl is given, and that its tools return."""

from support.repls import results, said
from support.wire import png

import lobes
from lobes import Document
from lobes.testing import Call, Cited


def test_a_tools_documents_reach_the_model(claude, repo):
    faq = Document(text="Returns are free.", title="FAQ")
    mixed = [faq, Document(png(), title="Label"), Document(url="https://example.com/a.png")]
    tools = [
        lobes.tool(lambda: faq, name="one", description="Find.", read_only=True),
        lobes.tool(lambda: mixed, name="many", description="Find.", read_only=True),
    ]
    claude.reply(lambda request: [Call(name) for name in sorted(request.tools) if name.endswith(("one", "many"))])
    claude.reply("Free.")
    lobes.Repl(cwd=repo, tools=tools).ask_sync("Returns?")
    many, one = sorted((text for text, _ in results(claude.requests[-1])), key=len, reverse=True)
    assert "[document: FAQ]\nReturns are free." in one
    assert all(part in many for part in ("Returns are free.", "Label:", "https://example.com/a.png"))
    assert "image/png" in said(claude.requests[-1])


def test_an_attached_document_is_cited(claude, repo):
    claude.reply(["It ends ", Cited("in May", quote="ends in May")])
    terms = Document(text="It ends in May.", title="Terms", url="https://example.com/terms", cite=True)
    result = lobes.Repl(cwd=repo).ask_sync("When?", attach=terms)
    assert result.output == "It ends in May"
    assert result.citations == (lobes.events.Citation("ends in May", "Terms", terms.url, (), (8, 14)),)
