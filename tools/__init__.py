"""What writes the generated pages of the manual. It is not installed."""
