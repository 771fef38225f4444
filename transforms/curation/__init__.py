"""Libraries that select rows for a corpus: quality filters, benchmark matching and MinHash."""
