"""Tests of `weft decode`."""
