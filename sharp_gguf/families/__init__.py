"""What we know of each model family that has a bundled template."""
