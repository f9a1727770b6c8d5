"""Completing a file of requests."""
