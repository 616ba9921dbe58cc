"""`tools/dev fuzz`: libFuzzer on the targets of tests/fuzz."""
