"""A small HTTP client for the API server, with its credentials, URL paths and handling of 429s."""
