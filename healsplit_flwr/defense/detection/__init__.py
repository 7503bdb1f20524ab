"""Finding poison on a graph of smashed data (Eq. 2-5)."""
