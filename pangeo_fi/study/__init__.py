"""The TOML study, its result store, its report and the command line."""
