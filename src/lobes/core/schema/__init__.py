"""Output types: from the caller's type to a schema that the API takes, and from the reply back to that type."""

from .form import Form
from .invalid import Invalid
from .output import Output, T
from .shape import Shape, shape_of

__all__ = ["Form", "Invalid", "Output", "Shape", "T", "shape_of"]
