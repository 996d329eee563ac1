"""Turning files into events, and world models into awdk's files."""
