"""Feature declarations and their computation."""
