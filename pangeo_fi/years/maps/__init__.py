"""Searches for the map that the network takes for a given year."""
