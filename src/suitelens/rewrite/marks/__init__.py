"""Write measured test sizes into the source as markers."""
