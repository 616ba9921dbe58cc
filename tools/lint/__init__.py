"""`tools/dev lint`: the formatter and the linters."""
