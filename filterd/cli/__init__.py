"""The commands. Each loads only what it needs: scoring brings in the compiler."""
