"""One class for each kind of analysis that a study can ask for."""
