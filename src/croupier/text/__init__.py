"""Plans as JSON text, and the state that holds one."""
