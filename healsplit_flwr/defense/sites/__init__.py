"""The verdict on each site."""
