"""Predicting the files that a change will touch."""
