"""Runs programs under weft, for the demo, the benchmark and the tests."""
