"""What each runtime does with a request and a template, and the clients for their servers."""
