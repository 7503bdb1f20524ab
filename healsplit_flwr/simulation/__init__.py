"""Starting and ending Flower, and what stands in for sites and hosts on one machine."""
