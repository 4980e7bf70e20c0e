"""Whether an input informs the target, when and where, with the errors controlled."""
