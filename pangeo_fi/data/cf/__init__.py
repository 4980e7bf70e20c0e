"""What the CF conventions say of a variable: its time, calendar, levels, units and missing values."""
