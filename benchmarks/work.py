"""What every contestant is asked, and the answers that it must give."""

MODEL = "claude-sonnet-5-6"
MAX_TOKENS = 16_000
PROMPT = "Read the order and fill in the form."
DELTA = "twenty bytes of it, "
DONE = "All pages are read."
VOTE = {"explanation": "The margin stays above the floor.", "position": "approve", "confidence": 0.9}
IN_FLIGHT = 200

_KINDS = ((str, "some short text"), (int, 42), (float, 2.5), (list[str], ["one", "two"]))


def form_values(fields):
    return {f"field_{index}": _KINDS[index % 4][1] for index in range(fields)}


def form_type(fields):
    from pydantic import create_model

    return create_model("Form", **{f"field_{index}": (_KINDS[index % 4][0], ...) for index in range(fields)})


def rows(count):
    return (f"{PROMPT} It is number {number}." for number in range(count))


def page(number):
    return (f"Line of page {number}, with a few more words in it.\n" * 100)[:4096]


async def read_page(number: int) -> str:
    """Read one page of the manual."""
    return page(number)
