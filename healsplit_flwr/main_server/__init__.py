"""The main server: authentication, each client's session and replica, and the gRPC service."""
