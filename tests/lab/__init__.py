"""Tests against Linux's own siw and rxe, in QEMU guests. docs/development.md describes the lab."""
