"""Real servers and made-up mail for the tests and benchmarks."""
