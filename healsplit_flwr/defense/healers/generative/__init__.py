"""The paper's healer: a GAN (Eq. 6), and a student of two teachers that checks its samples (Eq. 7-15)."""
