"""Answers for photos, and the files made of them. Nothing here imports torch."""
