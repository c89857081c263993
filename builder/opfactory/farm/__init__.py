"""Spreads a matrix over many machines, and tells what an index or a matrix still lacks."""
