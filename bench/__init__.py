"""Benchmarks. Each takes the path of its corpora; none is part of the tests."""
