"""Certificates, keys and start commands for each host of a deployment."""
