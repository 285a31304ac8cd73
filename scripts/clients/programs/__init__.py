"""A small agent for each library. They run in the Python that has the libraries, not in ours."""
