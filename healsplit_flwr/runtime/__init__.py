"""Starting and ending Flower, for simulations and deployments alike, and the two apps that it loads."""
