"""Two teachers, and the student that accepts or rejects a substitute (Eq. 7-15)."""
