"""One small adapter for each framework. Importing one imports its framework."""
