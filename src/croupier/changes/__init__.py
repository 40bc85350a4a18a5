"""Plans that change in mid-run."""
