"""Finds the installed binary wheel, and loads its ops on this node."""
