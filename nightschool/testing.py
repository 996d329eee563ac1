"""A recorder for users' own unit tests."""
