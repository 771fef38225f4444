"""Human-readable views of a version: findings, diffs, rendered records and the HTML report."""
