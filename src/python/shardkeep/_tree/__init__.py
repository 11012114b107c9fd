"""Nested Python values as flat names and JSON, and back. It knows no core and no state."""
