"""Which pattern marks a given year (Anderson & Stock 2022)."""
