"""How each kind of thing in a state is saved and restored."""
