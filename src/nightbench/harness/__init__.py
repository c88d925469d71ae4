"""All that runs inside a measured environment. It needs the standard library only."""
