"""From fields to few numbers: anomalies, EOFs and the moments that errors are made of."""
