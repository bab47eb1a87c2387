"""`Atom`: one typed answer."""

from .atom import Atom

__all__ = ["Atom"]
