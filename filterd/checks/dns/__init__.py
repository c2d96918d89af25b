"""The checks that look something up. Nothing imports them unless the settings have `[dns]`."""
