"""How a process joins its job, and how it ends."""
