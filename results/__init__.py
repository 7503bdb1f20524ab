"""What measures and writes the published results. It belongs to the checkout, and is not installed."""
