"""The main server: its door, its rounds and its gRPC service."""
