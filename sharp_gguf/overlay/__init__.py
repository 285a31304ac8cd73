"""The overlay: its mends, their passes, and the form in which it is stored in a template."""
