"""Built-in suites, written on the same public API as a user's."""
