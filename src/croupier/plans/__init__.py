"""The bases of orders and batches, and the plans that their methods make."""
