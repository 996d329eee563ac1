"""The agent's side: it records to a spool, ships in the background and reads cached advice."""
