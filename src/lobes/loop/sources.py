"""A finished turn's citations and files."""

from collections.abc import Sequence

from .._util.jsonio import Json
from ..core.citations import made_files, may_have_sources
from ..core.log import Entry, last
from ..core.turns import final_citations
from ..events import Emit
from ..wire import Claude
from ..wire.files import File


def for_result(log: Sequence[Entry], typed: bool, claude: Claude, emit: Emit | None) -> Json:
    """As fields of a `Result`. The stream is told the citations too."""
    if not may_have_sources(turn := log[max(0, last(log, "user")) :]):
        return {}
    citations = final_citations(log, typed)
    if emit:
        for citation in citations:
            emit(citation)
    return {
        "citations": citations,
        "files": tuple(File(id, name, claude) for id, name in made_files(turn).items()),
    }


def to_pass_up(log: Sequence[Entry]) -> Json:
    """A child's, as keys of the `result` entry in its parent's log."""
    if not may_have_sources(log):
        return {}
    cited = final_citations(log, typed=False)
    sources = {
        "citations": [{"quote": it.quote, "title": it.title, "url": it.url, "pages": [*it.pages]} for it in cited],
        "files": [{"id": id, "name": name} for id, name in made_files(log).items()],
    }
    return {name: found for name, found in sources.items() if found}
