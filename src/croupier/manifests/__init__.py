"""Files with a row for each sample. A sample's index is its row, counted from 0."""
