"""Adapters for agent frameworks. Each framework's module needs the extra of its own name."""
