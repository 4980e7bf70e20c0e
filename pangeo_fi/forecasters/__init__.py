"""What forecasts the target's scores from those of the inputs, in NumPy alone.

Every forecaster has two parts. A fixed *encoder* turns the inputs' scores into *predictors*: the states of the
reservoirs, or simply the lagged scores. A *readout* is fitted to forecast the target from the predictors.

Scores are arrays over (time, column). Several series of them, such as surrogates, go through together as
(time, series, column).
"""
