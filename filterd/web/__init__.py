"""The console, its JSON API, metrics, and the report of `filterd eval`."""
