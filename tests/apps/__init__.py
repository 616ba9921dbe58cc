"""Applications from Debian, unmodified, on weft. docs/applications.md has the table."""
