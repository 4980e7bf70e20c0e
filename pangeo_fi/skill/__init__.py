"""How well a forecaster does on times and members that it was not fitted on."""
