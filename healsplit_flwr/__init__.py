"""Poison-resistant split federated learning on Flower."""
