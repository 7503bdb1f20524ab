"""What Flower loads. The folders `client_app` and `server_app` point here."""
