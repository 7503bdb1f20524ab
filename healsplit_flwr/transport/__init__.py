"""The gRPC protocol between the main server and its callers."""
