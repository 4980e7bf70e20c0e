"""The annual cycle, the trend and the spread of each cell, and their removal."""
