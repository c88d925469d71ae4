"""Work pools, schedules and triggers, and the files that an operator copies."""
