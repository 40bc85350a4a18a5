"""Samplers pickled by 0.1 name this class. `pickles` translates them."""


class Cursor:
    """Holds that release's attributes for a moment."""
