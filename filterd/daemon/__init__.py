"""Processes, signals, listeners and systemd."""
