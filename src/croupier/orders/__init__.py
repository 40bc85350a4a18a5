"""Plans whose items are sample indices."""
