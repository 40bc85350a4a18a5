"""Drop-in samplers with the names, signatures and orders of other systems, one module for each."""
