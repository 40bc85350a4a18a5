"""Plans whose items are lists of indices."""
