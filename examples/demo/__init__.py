"""Crowds of readers against a slow database, with and without the module."""
