"""What stands in for sites, links and the main server's host on one machine, and the benchmark."""
