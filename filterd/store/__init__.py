"""Lessons, the token database that is derived from them, and the quarantine."""
