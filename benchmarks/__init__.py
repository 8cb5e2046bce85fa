"""Times burnish beside its peers."""
