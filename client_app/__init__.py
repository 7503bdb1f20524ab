"""Entry point of the Flower ClientApp."""
