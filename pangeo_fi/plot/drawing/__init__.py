"""The parts that figures are made of: their style, labels, time axes, maps, and the marks of what passed."""
