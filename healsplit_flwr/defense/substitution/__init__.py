"""What is trained on in place of a suspect's flagged samples (Eq. 6-15)."""
