"""Figures and plots of what a sampler will do."""
