"""Local relay testing: the real proxy, with a built-in inbox behind it."""
