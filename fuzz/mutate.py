"""Changes to JSON lines that keep them JSON, and so reach the code behind the decoder."""

import copy
import json

ODD = (None, True, -1, 1.5, 10**40, "", "x", [], [None], [{}], {}, {"type": "x"})
GONE = object()


def parsed(data):
    return [json.loads(line) for line in data.splitlines()]


def unparsed(values):
    return "".join(json.dumps(value) + "\n" for value in values).encode()


def places(value, path=()):
    """The path and the value of everything inside `value`."""
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield (*path, key), inner
        yield from places(inner, (*path, key))


def replaced(value, path, new):
    value = copy.copy(value)
    if len(path) > 1:
        value[path[0]] = replaced(value[path[0]], path[1:], new)
    elif new is GONE:
        del value[path[0]]
    else:
        value[path[0]] = new
    return value


def every_change(data):
    """Each value in turn left out, or swapped for one of another type."""
    values = parsed(data)
    for path, _ in places(values):
        for new in (GONE, *ODD):
            yield unparsed(replaced(values, path, new))


def random_change(data, random):
    """Raises `ValueError`, `IndexError` or `RecursionError` unless `data` is JSON lines."""
    values = parsed(data)
    found = list(places(values))
    path, _ = random.choice(found)
    return unparsed(replaced(values, path, random.choice((GONE, random.choice(ODD), random.choice(found)[1]))))
