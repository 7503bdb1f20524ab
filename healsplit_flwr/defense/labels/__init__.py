"""Which labels are wrong, and what they should be."""
