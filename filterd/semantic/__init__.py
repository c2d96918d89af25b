"""The language model of the second opinion, and a regression on its vectors."""
