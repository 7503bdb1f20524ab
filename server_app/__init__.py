"""Entry point of the Flower ServerApp."""
