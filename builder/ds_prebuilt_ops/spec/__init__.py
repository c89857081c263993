"""The contract between the factory and the loader: names, formats, and what "fits" means."""
