"""A second opinion from a language model, for mail that the tokens leave in doubt."""
