"""The converter's version."""

CONVERTER_VERSION = 4
"""Goes up whenever the same checkpoint would convert differently, so that cached conversions are made again."""
