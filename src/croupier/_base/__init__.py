"""What all plans share: argument checks, seed hashing, fingerprints and errors."""
