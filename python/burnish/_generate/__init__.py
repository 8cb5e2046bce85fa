"""Generating text: what surrounds the loop of include/burnish/generator.h."""
