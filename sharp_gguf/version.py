"""The release's number, which the build reads from here too."""

__version__ = "0.6.0"
