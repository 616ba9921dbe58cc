"""Runs the lessons of docs/course, for their tests and for their HTML pages."""
