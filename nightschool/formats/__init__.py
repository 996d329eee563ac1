"""What agents and flows share: events, the spool, advice and masking. Standard library only."""
