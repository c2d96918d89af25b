"""Tokens, the three classifiers, evidence and accuracy measures. No I/O."""
