"""What forecasts the target's scores from those of the inputs, in NumPy alone."""
