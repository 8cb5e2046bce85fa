"""Whole models, with expected outputs, that burnish must get right."""
