"""Dealing steps to ranks, the cursor, and its saved state. The only mutable part."""
