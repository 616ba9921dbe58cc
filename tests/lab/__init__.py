"""Tests against Linux's own siw and rxe, in QEMU guests. docs/lab.md describes the lab."""
