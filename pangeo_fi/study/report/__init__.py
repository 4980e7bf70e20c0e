"""The figures and the HTML page of a stored study."""
